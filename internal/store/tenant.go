package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const namespacesDir, bindingsDir = "namespaces/", "bindings/"

// A tenant is the part of the catalog that one namespace sees. A later namespace of the same name is another tenant.
type tenant struct {
	*catalog

	namespace, dir string
	account        *account
}

// A binding says which namespace last stored something under a name, and in which directory.
type binding struct {
	// UID is empty if the content was stored before there was a namespace. The first one takes it.
	UID       string `json:"uid"`
	Directory string `json:"directory"`
}

// tenantOf finds a namespace's directory. storing says that the caller is about to add something.
func (c *catalog) tenantOf(ctx context.Context, namespace auth.Namespace, storing bool) (*tenant, error) {
	if known, ok := c.tenants.Load(namespace.Name + "." + namespace.UID); ok {
		return known.(*tenant), nil
	}
	last, err := c.readBinding(ctx, namespace.Name)
	if err != nil {
		return nil, err
	}
	next, save, err := c.rebind(ctx, namespace, last, storing)
	if err != nil {
		return nil, err
	}
	if save {
		if err := c.writeBinding(ctx, namespace.Name, next); err != nil {
			return nil, err
		}
		last = &next
	}
	usage, _ := c.accounts.LoadOrStore(next.Directory, &account{namespace: namespace.Name, quota: c.quota})
	t := &tenant{catalog: c, namespace: namespace.Name, dir: namespacesDir + next.Directory, account: usage.(*account)}
	if last != nil && *last == next && namespace.UID != "" {
		c.tenants.Store(namespace.Name+"."+namespace.UID, t)
	}
	return t, nil
}

// rebind returns the namespace's binding, and whether it must be saved. last is nil if the name has none.
func (c *catalog) rebind(ctx context.Context, namespace auth.Namespace, last *binding, storing bool) (binding, bool, error) {
	next := binding{UID: namespace.UID, Directory: namespace.Name}
	if last != nil {
		next.Directory = last.Directory
	}
	restored := namespace.Created.Before(c.inheritBefore)
	switch {
	case last != nil && last.UID == namespace.UID:
		return next, false, nil
	case namespace.UID == "" && !storing:
		return next, false, nil // only rights over the whole cluster reach a namespace that is gone
	case namespace.UID == "" && last != nil:
		return next, false, storeapi.Errorf(storeapi.NotFound, "namespace %s does not exist", namespace.Name)
	case last != nil && (last.UID == "" || restored):
		return next, true, nil
	case last == nil && namespace.UID != "" && (!namespace.Created.After(c.origin.Since) || restored):
		return next, storing, nil
	case last == nil:
		entries, err := c.files.List(ctx, namespacesDir+namespace.Name)
		if unused := len(entries) == 0; unused || err != nil || namespace.UID == "" {
			return next, storing && unused, err
		}
	}
	if _, warned := c.warned.LoadOrStore(namespace.UID, true); !warned {
		c.log.WithField("namespace", namespace.Name).WithField("directory", namespacesDir+next.Directory).
			Warn("What an earlier namespace of this name stored is closed to the new one. " +
				"After a restore, pass --store-inherit-before")
	}
	next.Directory = namespace.Name + "." + namespace.UID
	return next, storing, nil
}

func bindingFile(name string) string { return bindingsDir + name + recordSuffix }

func (c *catalog) readBinding(ctx context.Context, name string) (*binding, error) {
	data, _, err := provider.ReadFile(ctx, c.files, bindingFile(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	b := &binding{}
	err = json.Unmarshal(data, b)
	if owner, _, _ := strings.Cut(b.Directory, "."); err != nil || owner != name || strings.Contains(b.Directory, "/") {
		return nil, storeapi.Errorf(storeapi.Corrupt,
			"the store's file %s is damaged: restore it from a backup", bindingFile(name))
	}
	return b, nil
}

// writeBinding needs no condition: one namespace has a name at a time, so every replica writes the same.
func (c *catalog) writeBinding(ctx context.Context, name string, b binding) error {
	data, _ := json.Marshal(b) // two strings always encode
	ctx, end := c.beginChange(ctx, bindingFile(name))
	defer end()
	if err := c.files.PutRecord(ctx, bindingFile(name), append(data, '\n'), provider.Any); err != nil {
		return fmt.Errorf("record the directory of namespace %s: %w", name, err)
	}
	return nil
}
