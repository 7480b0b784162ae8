package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const packagesDir = "packages"

func packageDir(namespace, name string) string {
	return namespaceDir(namespace) + "/" + packagesDir + "/" + name
}

func versionStem(ref api.Ref) string { return packageDir(ref.Namespace, ref.Name) + "/" + ref.Version }

func noPackage(ref api.Ref) error {
	return api.Errorf(api.NotFound, "package %s does not exist", ref)
}

// latestFirst orders the records of versions by name, and then from the newest to the oldest.
func latestFirst(a, b *record) int {
	p, q := a.Package, b.Package
	return cmp.Or(cmp.Compare(p.Name, q.Name), q.Created.Compare(p.Created), cmp.Compare(q.Version, p.Version))
}

func (c *catalog) packagesIn(ctx context.Context, dir string) ([]api.Package, error) {
	records, err := c.readAll(ctx, dir)
	slices.SortFunc(records, latestFirst)
	packages := make([]api.Package, len(records))
	for i, r := range records {
		packages[i] = *r.Package
	}
	return packages, err
}

func (c *catalog) versions(ctx context.Context, namespace, name string) ([]api.Package, error) {
	return c.packagesIn(ctx, packageDir(namespace, name))
}

// packages returns the latest version of each.
func (c *catalog) packages(ctx context.Context, namespace string) ([]api.Package, error) {
	all, err := c.packagesIn(ctx, namespaceDir(namespace)+"/"+packagesDir)
	return slices.CompactFunc(all, func(a, b api.Package) bool { return a.Name == b.Name }), err
}

// findPackage reads a version, which may be api.Latest.
func (c *catalog) findPackage(ctx context.Context, ref api.Ref) (*record, error) {
	if ref.Version == api.Latest {
		records, err := c.readAll(ctx, packageDir(ref.Namespace, ref.Name))
		if err != nil || len(records) == 0 {
			return nil, cmp.Or(err, noPackage(ref))
		}
		return slices.MinFunc(records, latestFirst), nil
	}
	r, err := c.read(ctx, versionStem(ref))
	if r == nil {
		return nil, cmp.Or(err, noPackage(ref))
	}
	return r, nil
}

// putPackage publishes a version, or returns the one that has the same content already.
func (c *catalog) putPackage(ctx context.Context, p api.Package, body *upload) (_ api.Package, created bool, err error) {
	owner, err := c.account(ctx, p.Namespace)
	if err != nil {
		return p, false, err
	}
	// Outside a change, it could find a record that is not on disk yet.
	settled, end := c.change(ctx, packageDir(p.Namespace, p.Name))
	existing, err := c.read(settled, versionStem(p.Ref))
	end()
	if err != nil {
		return p, false, err
	}
	if existing != nil { // only compare, which takes no room
		_, err := io.Copy(io.Discard, io.LimitReader(body, existing.Package.Size+1))
		p.Content = body.content()
		return *existing.Package, false, cmp.Or(err, sameContent(existing.Package, &p))
	}
	r, err := c.receive(ctx, owner, versionStem(p.Ref), body)
	if err != nil {
		return p, false, err
	}
	p.Content, r.Package = body.content(), &p
	if existing, err = c.publishVersion(ctx, owner, r); existing != nil {
		return *existing.Package, false, sameContent(existing.Package, &p)
	}
	return p, true, err
}

// publishVersion returns the record of the upload that won, if another did.
func (c *catalog) publishVersion(ctx context.Context, owner *account, r *record) (winner *record, err error) {
	p := r.Package
	ctx, end := c.change(ctx, packageDir(p.Namespace, p.Name))
	defer end()
	if winner, err = c.read(ctx, r.stem); winner != nil || err != nil {
		c.dropBlob(ctx, owner, r)
		return winner, err
	}
	versions, err := c.versions(ctx, p.Namespace, p.Name)
	if err != nil {
		c.dropBlob(ctx, owner, r)
		return nil, err
	}
	// The last upload is the latest, even if the clock has stepped back.
	if p.Created = c.now().UTC(); len(versions) > 0 && !p.Created.After(versions[0].Created) {
		p.Created = versions[0].Created.Add(time.Microsecond)
	}
	p.Updated = p.Created
	if err = c.publish(ctx, owner, r, provider.Absent); errors.Is(err, provider.ErrChanged) {
		winner, _ = c.read(ctx, r.stem) // without one, the error stands and the client tries again
	}
	return winner, err
}

func sameContent(stored, sent *api.Package) error {
	switch {
	case stored.Ref != sent.Ref:
		return api.Errorf(api.Conflict, "package %s exists, and the store's file system does not tell it from %s", stored.Ref, sent.Ref)
	case stored.Content != sent.Content:
		return api.Errorf(api.Conflict, "package %s exists with other content (%d bytes, SHA-256 %s): versions are immutable, so upload a new one",
			stored.Ref, stored.Size, stored.SHA256)
	case stored.Format != sent.Format:
		return api.Errorf(api.Conflict, "package %s exists with the format %s, not %s: versions are immutable, so upload a new one", stored.Ref, stored.Format, sent.Format)
	}
	return nil
}

func (c *catalog) updatePackage(ctx context.Context, ref api.Ref, patch api.MetadataPatch) (api.Package, error) {
	ctx, end := c.change(ctx, packageDir(ref.Namespace, ref.Name))
	defer end()
	for attempt := 1; ; attempt++ {
		r, err := c.findPackage(ctx, ref)
		if err != nil {
			return api.Package{}, err
		}
		apply(patch, &r.Package.Metadata)
		if err := r.Package.Metadata.Check(); err != nil {
			return api.Package{}, err
		}
		r.Package.Updated = c.now().UTC()
		if err := c.write(ctx, r, r.revision); !errors.Is(err, provider.ErrChanged) || attempt == attempts {
			return *r.Package, err
		}
	}
}

func apply(patch api.MetadataPatch, metadata *api.Metadata) {
	metadata.Description = *cmp.Or(patch.Description, &metadata.Description)
	metadata.Contact = *cmp.Or(patch.Contact, &metadata.Contact)
	if metadata.Properties == nil {
		metadata.Properties = map[string]string{}
	}
	for name, value := range patch.Properties {
		if delete(metadata.Properties, name); value != nil {
			metadata.Properties[name] = *value
		}
	}
}

func (c *catalog) deletePackage(ctx context.Context, ref api.Ref) error {
	owner, err := c.account(ctx, ref.Namespace)
	if err != nil {
		return err
	}
	ctx, end := c.change(ctx, packageDir(ref.Namespace, ref.Name))
	defer end()
	if found, err := c.remove(ctx, owner, versionStem(ref)); !found {
		return cmp.Or(err, noPackage(ref))
	}
	return nil
}
