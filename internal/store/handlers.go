package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

const maxPatchBytes = 64 << 10

// respond answers with a value, unless getting it failed.
func respond[T any](r *request, value T, err error) error {
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, value)
}

func (s *Server) listPackages(r *request) error {
	packages, err := r.tenant.packages(r.Context())
	return respond(r, storeapi.List[storeapi.Package]{Items: packages}, err)
}

func (s *Server) listVersions(r *request) error {
	versions, err := r.tenant.versions(r.Context(), r.ref.Name)
	if err == nil && len(versions) == 0 {
		err = storeapi.Errorf(storeapi.NotFound, "package %s/%s does not exist", r.ref.Namespace, r.ref.Name)
	}
	return respond(r, storeapi.List[storeapi.Package]{Items: versions}, err)
}

func (s *Server) getPackage(r *request) error {
	return r.download("package "+r.ref.String(), func() (*record, error) { return r.tenant.findPackage(r.Context(), r.ref) })
}

func needVersion(ref storeapi.Ref) error {
	if ref.Version == storeapi.Latest {
		return storeapi.Errorf(storeapi.Invalid,
			"name a version of package %s: %q only stands for the last upload", ref.Name, storeapi.Latest)
	}
	return nil
}

func (s *Server) putPackage(r *request) error {
	p := storeapi.Package{
		Ref: r.ref, Uploader: r.caller.Name(), Format: cmp.Or(storeapi.Format(r.query.Get("format")), storeapi.FormatFile),
		Metadata: storeapi.Metadata{Description: r.query.Get("description"), Contact: r.query.Get("contact")},
	}
	p.Properties = map[string]string{}
	for _, property := range r.query["property"] {
		name, value, ok := strings.Cut(property, "=")
		if !ok {
			return storeapi.Errorf(storeapi.Invalid, "property %.140q is not of the form name=value", property)
		}
		p.Properties[name] = value
	}
	body, err := newUpload(r)
	if err := cmp.Or(err, needVersion(p.Ref), p.Format.Check(), p.Metadata.Check()); err != nil {
		return err
	}
	p, created, err := r.tenant.putPackage(r.Context(), p, body)
	if err != nil || !created {
		return respond(r, p, err)
	}
	s.logChange(r, "Published a package")
	return reply(r, http.StatusCreated, p)
}

func (s *Server) deletePackage(r *request) error {
	if err := needVersion(r.ref); err != nil {
		return err
	}
	if err := r.tenant.deletePackage(r.Context(), r.ref); err != nil {
		return err
	}
	s.logChange(r, "Deleted a package")
	return r.done(nil)
}

func (s *Server) logChange(r *request, message string) {
	s.log.WithField("package", r.ref.String()).WithField("user", r.caller.Name()).Info(message)
}

func (s *Server) getMetadata(r *request) error {
	found, err := r.tenant.findPackage(r.Context(), r.ref)
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, found.Package)
}

func (s *Server) patchMetadata(r *request) error {
	var patch storeapi.MetadataPatch
	decoder := json.NewDecoder(io.LimitReader(r, maxPatchBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&patch); err != nil {
		return storeapi.Errorf(storeapi.Invalid,
			"the patch must be a JSON object with only description, contact and properties: %v", err)
	}
	updated, err := r.tenant.updatePackage(r.Context(), r.ref, patch)
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, updated.Package)
}

func withKey(handle func(r *request, key string) error) handler {
	return func(r *request) error {
		key := r.query.Get("key")
		if err := storeapi.CheckKey(key); err != nil {
			return err
		}
		return handle(r, key)
	}
}

func (s *Server) getArtifact(r *request, key string) error {
	return r.download(fmt.Sprintf("artifact %q", key), func() (*record, error) { return r.tenant.findArtifact(r.Context(), key, r.sees) })
}

func (s *Server) putArtifact(r *request, key string) error {
	body, err := newUpload(r)
	if err != nil {
		return err
	}
	mark := r.Header.Get(storeapi.HeaderMark)
	if len(mark) > storeapi.MaxMark {
		return storeapi.Errorf(storeapi.Invalid, "the header %s may have at most %d bytes", storeapi.HeaderMark, storeapi.MaxMark)
	}
	artifact, err := r.tenant.putArtifact(r.Context(), key, mark, body)
	return respond(r, artifact, err)
}

func (s *Server) deleteArtifact(r *request, key string) error {
	return r.done(r.tenant.removeArtifact(r.Context(), r.tenant.artifactStem(key)))
}

func (s *Server) listArtifacts(r *request) error {
	prefix := directory(r.query.Get("prefix"))
	if err := storeapi.CheckKey(prefix); err != nil && prefix != "" {
		return err
	}
	artifacts, err := r.tenant.artifacts(r.Context(), prefix, r.sees)
	return respond(r, storeapi.List[storeapi.Artifact]{Items: artifacts}, err)
}

func (s *Server) deleteArtifacts(r *request) error {
	prefix := directory(r.query.Get("prefix"))
	if err := storeapi.CheckKey(prefix); err != nil {
		return err
	}
	return r.done(r.tenant.deleteArtifacts(r.Context(), prefix))
}

// getCA needs no token, since a caller needs the answer before it can send one safely.
func (s *Server) getCA(r *request) error {
	_, ca := s.Endpoint()
	if ca == "" {
		return storeapi.Errorf(storeapi.NotFound, "the store has no CA")
	}
	r.w.Header().Set("Content-Type", "application/x-pem-file")
	_, _ = io.WriteString(r.w, ca) // there is nobody left to tell
	return nil
}
