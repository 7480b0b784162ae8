package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

// A key may be any text, so only its hashes reach a path. Its first few directories are
// mirrored, which keeps the cost of a listing to about the size of its result.
const mirroredDepth = 8

func hashName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// directory drops the last slash of a prefix, which it may or may not have.
func directory(prefix string) string { return strings.TrimSuffix(prefix, "/") }

// artifactDir returns where the keys below a prefix are, and whether no others are there.
func artifactDir(namespace, prefix string) (dir string, exact bool) {
	parts := strings.FieldsFunc(prefix, func(r rune) bool { return r == '/' })
	dir = namespaceDir(namespace) + "/artifacts"
	for _, part := range parts[:min(len(parts), mirroredDepth)] {
		dir += "/" + hashName(part)
	}
	return dir, len(parts) <= mirroredDepth
}

func artifactStem(namespace, key string) string {
	dir, _ := artifactDir(namespace, key[:strings.LastIndex(key, "/")+1])
	return dir + "/" + hashName(key)
}

func (c *catalog) findArtifact(ctx context.Context, namespace, key string) (*record, error) {
	r, err := c.read(ctx, artifactStem(namespace, key))
	if r == nil {
		return nil, cmp.Or(err, api.Errorf(api.NotFound, "artifact %q does not exist in namespace %s", key, namespace))
	}
	return r, nil
}

func (c *catalog) putArtifact(ctx context.Context, namespace, key string, body *upload) (api.Artifact, error) {
	owner, err := c.account(ctx, namespace)
	if err != nil {
		return api.Artifact{}, err
	}
	r, err := c.receive(ctx, owner, artifactStem(namespace, key), body)
	if err != nil {
		return api.Artifact{}, err
	}
	r.Artifact = &api.Artifact{Key: key, Content: body.content(), Created: c.now().UTC()}

	ctx, end := c.change(ctx, r.stem)
	defer end()
	replaced, _ := c.read(ctx, r.stem) // if it cannot be read, its blob is left to a survey
	if err := c.publish(ctx, owner, r, provider.Any); err != nil {
		return api.Artifact{}, err
	}
	if replaced != nil {
		c.dropBlob(ctx, owner, replaced)
	}
	return *r.Artifact, nil
}

// artifacts returns what is below a prefix, sorted by key.
func (c *catalog) artifacts(ctx context.Context, namespace, prefix string) ([]api.Artifact, error) {
	dir, exact := artifactDir(namespace, prefix)
	records, err := c.readAll(ctx, dir)
	artifacts := make([]api.Artifact, 0, len(records))
	for _, r := range records {
		if exact || strings.HasPrefix(r.Artifact.Key, prefix+"/") {
			artifacts = append(artifacts, *r.Artifact)
		}
	}
	slices.SortFunc(artifacts, func(a, b api.Artifact) int { return cmp.Compare(a.Key, b.Key) })
	return artifacts, err
}

func (c *catalog) deleteArtifact(ctx context.Context, namespace, key string) error {
	owner, err := c.account(ctx, namespace)
	if err != nil {
		return err
	}
	return c.removeArtifact(ctx, owner, artifactStem(namespace, key))
}

func (c *catalog) removeArtifact(ctx context.Context, owner *account, stem string) error {
	ctx, end := c.change(ctx, stem)
	defer end()
	_, err := c.remove(ctx, owner, stem)
	return err
}

func (c *catalog) deleteArtifacts(ctx context.Context, namespace, prefix string) error {
	owner, err := c.account(ctx, namespace)
	if err != nil {
		return err
	}
	dir, exact := artifactDir(namespace, prefix)
	return c.eachStem(ctx, dir, func(ctx context.Context, stem string) error {
		if !exact {
			if r, err := c.read(ctx, stem); r == nil || !strings.HasPrefix(r.Artifact.Key, prefix+"/") {
				return err
			}
		}
		return c.removeArtifact(ctx, owner, stem)
	})
}
