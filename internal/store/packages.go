package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const packagesDir = "packages"

func (t *tenant) packageDir(name string) string {
	return t.dir + "/" + packagesDir + "/" + name
}

func (t *tenant) versionStem(ref storeapi.Ref) string {
	return t.packageDir(ref.Name) + "/" + ref.Version
}

func noPackage(ref storeapi.Ref) error {
	return storeapi.Errorf(storeapi.NotFound, "package %s does not exist", ref)
}

// latestFirst orders the records of versions by name, and then from the newest to the oldest.
func latestFirst(a, b *record) int {
	p, q := a.Package, b.Package
	return cmp.Or(cmp.Compare(p.Name, q.Name), q.Created.Compare(p.Created), cmp.Compare(q.Version, p.Version))
}

func (t *tenant) packagesIn(ctx context.Context, dir string) ([]storeapi.Package, error) {
	records, err := t.readAll(ctx, dir)
	slices.SortFunc(records, latestFirst)
	packages := make([]storeapi.Package, len(records))
	for i, r := range records {
		packages[i] = *r.Package
	}
	return packages, err
}

func (t *tenant) versions(ctx context.Context, name string) ([]storeapi.Package, error) {
	return t.packagesIn(ctx, t.packageDir(name))
}

// packages returns the latest version of each.
func (t *tenant) packages(ctx context.Context) ([]storeapi.Package, error) {
	all, err := t.packagesIn(ctx, t.dir+"/"+packagesDir)
	return slices.CompactFunc(all, func(a, b storeapi.Package) bool { return a.Name == b.Name }), err
}

// findPackage reads a version, which may be storeapi.Latest.
func (t *tenant) findPackage(ctx context.Context, ref storeapi.Ref) (*record, error) {
	if ref.Version == storeapi.Latest {
		records, err := t.readAll(ctx, t.packageDir(ref.Name))
		if err != nil || len(records) == 0 {
			return nil, cmp.Or(err, noPackage(ref))
		}
		return slices.MinFunc(records, latestFirst), nil
	}
	r, err := t.read(ctx, t.versionStem(ref))
	if r == nil {
		return nil, cmp.Or(err, noPackage(ref))
	}
	return r, nil
}

// putPackage publishes a version, or returns the one that has the same content already.
func (t *tenant) putPackage(ctx context.Context, p storeapi.Package, body *upload) (_ storeapi.Package, created bool, err error) {
	// Outside a change, it could find a record that is not on disk yet.
	locked, end := t.beginChange(ctx, t.packageDir(p.Name))
	existing, err := t.read(locked, t.versionStem(p.Ref))
	end()
	if err != nil {
		return p, false, err
	}
	if existing != nil { // only compare, which takes no room
		_, err := io.Copy(io.Discard, io.LimitReader(body, existing.Package.Size+1))
		p.Content = body.content()
		return *existing.Package, false, cmp.Or(err, sameContent(existing.Package, &p))
	}
	r, err := t.receive(ctx, t.versionStem(p.Ref), body)
	if err != nil {
		return p, false, err
	}
	p.Content = body.content()
	r.Package = &p
	err = t.exclusively(ctx, t.packageDir(p.Name), func(ctx context.Context) (err error) {
		existing, err = t.publishVersion(ctx, r)
		return err
	})
	if errors.Is(err, errNoLease) {
		t.dropBlob(ctx, r)
	}
	if existing != nil {
		return *existing.Package, false, sameContent(existing.Package, &p)
	}
	return p, true, err
}

// publishVersion returns the record of the upload that won, if another did.
func (t *tenant) publishVersion(ctx context.Context, r *record) (winner *record, err error) {
	p := r.Package
	var versions []storeapi.Package
	winner, err = t.read(ctx, r.stem)
	if winner == nil && err == nil {
		versions, err = t.versions(ctx, p.Name)
	}
	if winner != nil || err != nil {
		t.dropBlob(ctx, r)
		return winner, err
	}
	// The last upload is the latest, even if the clock has stepped back.
	p.Created = t.now().UTC()
	if len(versions) > 0 && !p.Created.After(versions[0].Created) {
		p.Created = versions[0].Created.Add(time.Microsecond)
	}
	p.Updated = p.Created
	if err = t.publish(ctx, r, provider.Absent); errors.Is(err, provider.ErrChanged) {
		winner, _ = t.read(ctx, r.stem) // without one, the error stands and the client tries again
	}
	return winner, err
}

func sameContent(stored, sent *storeapi.Package) error {
	switch {
	case stored.Ref != sent.Ref:
		return storeapi.Errorf(storeapi.Conflict, "package %s exists, and the store's file system does not tell it from %s",
			stored.Ref, sent.Ref)
	case stored.Content != sent.Content:
		return storeapi.Errorf(storeapi.Conflict,
			"package %s exists with other content (%d bytes, SHA-256 %s): versions are immutable, so upload a new one",
			stored.Ref, stored.Size, stored.SHA256)
	case stored.Format != sent.Format:
		return storeapi.Errorf(storeapi.Conflict, "package %s exists with the format %s, not %s: "+
			"versions are immutable, so upload a new one", stored.Ref, stored.Format, sent.Format)
	}
	return nil
}

func (t *tenant) updatePackage(ctx context.Context, ref storeapi.Ref, patch storeapi.MetadataPatch) (r *record, err error) {
	err = t.exclusively(ctx, t.packageDir(ref.Name), func(ctx context.Context) (err error) {
		for attempt := 1; ; attempt++ {
			if r, err = t.findPackage(ctx, ref); err != nil {
				return err
			}
			apply(patch, &r.Package.Metadata)
			if err := r.Package.Metadata.Check(); err != nil {
				return err
			}
			r.Package.Updated = t.now().UTC()
			if err := t.write(ctx, r, r.revision); !errors.Is(err, provider.ErrChanged) || attempt == attempts {
				return err
			}
		}
	})
	return r, err
}

func apply(patch storeapi.MetadataPatch, metadata *storeapi.Metadata) {
	metadata.Description = *cmp.Or(patch.Description, &metadata.Description)
	metadata.Contact = *cmp.Or(patch.Contact, &metadata.Contact)
	for name, value := range patch.Properties {
		delete(metadata.Properties, name)
		if value != nil {
			lazymap.Set(&metadata.Properties, name, *value)
		}
	}
}

func (t *tenant) deletePackage(ctx context.Context, ref storeapi.Ref) error {
	return t.exclusively(ctx, t.packageDir(ref.Name), func(ctx context.Context) error {
		if found, err := t.remove(ctx, t.versionStem(ref)); !found {
			return cmp.Or(err, noPackage(ref))
		}
		return nil
	})
}
