package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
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
func (t *tenant) artifactDir(prefix string) (dir string, exact bool) {
	parts := strings.FieldsFunc(prefix, func(r rune) bool { return r == '/' })
	dir = t.dir + "/artifacts"
	for _, part := range parts[:min(len(parts), mirroredDepth)] {
		dir += "/" + hashName(part)
	}
	return dir, len(parts) <= mirroredDepth
}

func (t *tenant) artifactStem(key string) string {
	dir, _ := t.artifactDir(key[:strings.LastIndex(key, "/")+1])
	return dir + "/" + hashName(key)
}

func (t *tenant) findArtifact(ctx context.Context, key string, visible func(*record) bool) (*record, error) {
	r, err := t.read(ctx, t.artifactStem(key))
	if err == nil && (r == nil || !visible(r)) {
		return nil, storeapi.Errorf(storeapi.NotFound, "artifact %q does not exist in namespace %s", key, t.namespace)
	}
	return r, err
}

func (t *tenant) putArtifact(ctx context.Context, key, mark string, body *upload) (storeapi.Artifact, error) {
	r, err := t.receive(ctx, t.artifactStem(key), body)
	if err != nil {
		return storeapi.Artifact{}, err
	}
	r.Artifact = &storeapi.Artifact{Key: key, Content: body.content(), Created: t.now().UTC()}
	r.Mark = mark

	ctx, end := t.beginChange(ctx, r.stem)
	defer end()
	replaced, _ := t.read(ctx, r.stem) // if it cannot be read, its blob is left to a recount
	if err := t.publish(ctx, r, provider.Any); err != nil {
		return storeapi.Artifact{}, err
	}
	if replaced != nil {
		t.dropBlob(ctx, replaced)
	}
	return *r.Artifact, nil
}

// artifacts returns what is below a prefix, sorted by key.
func (t *tenant) artifacts(ctx context.Context, prefix string, visible func(*record) bool) ([]storeapi.Artifact, error) {
	dir, exact := t.artifactDir(prefix)
	records, err := t.readAll(ctx, dir)
	artifacts := make([]storeapi.Artifact, 0, len(records))
	for _, r := range records {
		if (exact || strings.HasPrefix(r.Artifact.Key, prefix+"/")) && visible(r) {
			artifacts = append(artifacts, *r.Artifact)
		}
	}
	slices.SortFunc(artifacts, func(a, b storeapi.Artifact) int { return cmp.Compare(a.Key, b.Key) })
	return artifacts, err
}

func (t *tenant) removeArtifact(ctx context.Context, stem string) error {
	ctx, end := t.beginChange(ctx, stem)
	defer end()
	_, err := t.remove(ctx, stem)
	return err
}

func (t *tenant) deleteArtifacts(ctx context.Context, prefix string) error {
	dir, exact := t.artifactDir(prefix)
	return t.eachStem(ctx, dir, func(ctx context.Context, stem string) error {
		if !exact {
			if r, err := t.read(ctx, stem); r == nil || !strings.HasPrefix(r.Artifact.Key, prefix+"/") {
				return err
			}
		}
		return t.removeArtifact(ctx, stem)
	})
}

// removeIf returns a function that removes the artifact at a stem, provided that chosen accepts its record.
func (t *tenant) removeIf(chosen func(*record) bool) func(ctx context.Context, stem string) error {
	return func(ctx context.Context, stem string) error {
		ctx, end := t.beginChange(ctx, stem)
		defer end()
		r, err := t.read(ctx, stem)
		if isCorrupt(err) {
			return nil // nothing tells whose it is
		}
		if r != nil && chosen(r) {
			_, err = t.remove(ctx, stem)
		}
		return err
	}
}

// collect removes the files of one artifact, and none that anyone else wrote.
func (t *tenant) collect(ctx context.Context, d storeapi.Deletion) error {
	removeIfCovered := t.removeIf(func(r *record) bool {
		below := strings.HasPrefix(r.Artifact.Key, d.Key+"/")
		return (below || r.Artifact.Key == d.Key) && d.Covers(below, r.Mark, r.Artifact.Created)
	})
	if err := removeIfCovered(ctx, t.artifactStem(d.Key)); err != nil || !d.Loose {
		return err
	}
	dir, _ := t.artifactDir(d.Key)
	return t.eachStem(ctx, dir, removeIfCovered)
}
