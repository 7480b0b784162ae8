package artifact

import (
	"context"
	"errors"

	"github.com/tiphys-io/tiphys/workflow"
)

// artifactoryFile is the driver of a file in Artifactory, which takes plain HTTP with a password.
type artifactoryFile struct{ *httpFile }

func (m *Mover) artifactoryDriver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.Artifactory
	w, err := m.openURL(&workflow.HTTPArtifact{URL: l.URL})
	if err != nil {
		return nil, errors.New("artifactory.url is not of the form http[s]://host/path")
	}
	secrets := &secretReader{mover: m}
	w.setPassword(
		secrets.line("artifactory.usernameSecret", l.UsernameSecret),
		secrets.line("artifactory.passwordSecret", l.PasswordSecret))
	return artifactoryFile{w}, secrets.err
}

// save finds out by itself whether a proxy needs an archive's length, since the location has no field to say so.
func (f artifactoryFile) save(ctx context.Context, from *output) error {
	err := f.httpFile.save(ctx, from)
	if errors.Is(err, errLengthRequired) {
		f.location.SaveStreamViaFile = true
		return f.httpFile.save(ctx, from)
	}
	return err
}
