package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/tiphys-io/tiphys/internal/store/provider"
)

const originFile = "origin.json"

// origin is what the store found at its first start with this file.
type origin struct {
	Since time.Time `json:"since"`
	// Upgraded says that the store existed already. Then it may hold directories with no binding,
	// and pods may have been given its URL with http://.
	Upgraded bool `json:"upgraded,omitempty"`
}

func (c *catalog) loadOrigin(ctx context.Context) error {
	data, err := c.readOrCreate(ctx, originFile, func() ([]byte, error) {
		return json.Marshal(origin{Since: c.now().UTC(), Upgraded: !c.files.Fresh()})
	})
	if err == nil {
		err = json.Unmarshal(data, &c.origin)
	}
	if err != nil {
		return fmt.Errorf("the store's file %s: %w", originFile, err)
	}
	return nil
}

// readOrCreate returns a file that is written once, by whichever replica comes first.
// A full store must still start, so that room can be made: the content then lasts for this process alone.
func (c *catalog) readOrCreate(ctx context.Context, name string, create func() ([]byte, error)) ([]byte, error) {
	data, _, err := provider.ReadFile(ctx, c.files, name)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	err = c.exclusively(ctx, name, func(ctx context.Context) (err error) {
		if data, _, err = provider.ReadFile(ctx, c.files, name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if data, err = create(); err != nil {
			return err
		}
		return c.files.PutRecord(ctx, name, data, provider.Absent)
	})
	switch {
	case errors.Is(err, provider.ErrChanged):
		data, _, err = provider.ReadFile(ctx, c.files, name)
	case errors.Is(err, provider.ErrFull):
		c.log.WithError(err).WithField("file", name).Warn("The store is full, so its next start will make this file again")
		return data, nil
	}
	return data, err
}
