package images

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
)

const parallelDownloads = 3

// fill downloads the layers that the cache lacks, and unpacks them all into the image's root.
func (s *Store) fill(image string, source *registry, m *manifest) error {
	s.writing.RLock()
	defer s.writing.RUnlock()
	if s.cache.hasRoot(m) {
		return nil
	}
	var total int64
	for _, layer := range m.Layers {
		total += layer.Size
	}
	begin := func(stage Stage) *meter {
		progress := &meter{notify: s.opts.Notify, event: Event{Image: image, Stage: stage, Total: total}}
		progress.add(0)
		return progress
	}
	downloaded := begin(Downloading)
	err := create(s.lifetime, s.cache.root(m), func(draft string) error {
		if err := s.download(source, m.Layers, downloaded); err != nil {
			return err
		}
		return s.unpack(draft, m.Layers, begin(Unpacking))
	})
	if err == nil {
		s.opts.Notify(Event{Image: image, Stage: Pulled, Done: total, Total: total})
	}
	return err
}

func (s *Store) download(source *registry, layers []layer, progress *meter) error {
	downloads, ctx := errgroup.WithContext(s.lifetime)
	downloads.SetLimit(parallelDownloads)
	for _, l := range layers {
		downloads.Go(func() error {
			if err := s.downloadLayer(ctx, source, l, progress); err != nil {
				return fmt.Errorf("download layer %s: %w", l, err)
			}
			return nil
		})
	}
	return downloads.Wait()
}

func (s *Store) downloadLayer(ctx context.Context, source *registry, l layer, progress *meter) error {
	path := s.cache.blob(l)
	if err := dropIfDamaged(path, l.Digest); err != nil {
		return err
	}
	cached := l.Size
	err := create(ctx, path, func(draft string) error {
		cached = 0
		file, err := os.Create(draft)
		if err != nil {
			return err
		}
		return errors.Join(source.download(ctx, l, io.MultiWriter(file, progress)), file.Close())
	})
	if err == nil {
		progress.add(cached)
	}
	return err
}

// dropIfDamaged lets a layer that a crash of the machine has cut short be downloaded again.
func dropIfDamaged(path string, want v1.Hash) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return err
	}
	if _, err := io.Copy(hash, file); err != nil || hex.EncodeToString(hash.Sum(nil)) == want.Hex {
		return err
	}
	return os.RemoveAll(path)
}

func (s *Store) unpack(dir string, layers []layer, progress *meter) error {
	t, err := newTree(dir)
	if err != nil {
		return err
	}
	for _, l := range layers {
		file, err := os.Open(s.cache.blob(l))
		if err != nil {
			return err
		}
		// Closing the file is what interrupts the unpacking.
		stop := context.AfterFunc(s.lifetime, func() { _ = file.Close() })
		err = t.apply(io.TeeReader(file, progress))
		stop()
		_ = file.Close() // It was only read.
		if err != nil {
			return fmt.Errorf("unpack layer %s: %w", l, err)
		}
	}
	return t.finishDirs(dir)
}

// A meter reports the bytes that are written to it, in order.
type meter struct {
	notify func(Event)
	mu     sync.Mutex
	event  Event
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.event.Done += n
	m.notify(m.event)
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}
