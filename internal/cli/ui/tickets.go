package ui

import (
	"crypto/rand"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
)

// ticketLife is how long a fetched artifact waits for the browser.
const ticketLife = time.Minute

// A fetched artifact is a file or a directory, alone in a temporary directory. Its name is for the browser only.
type fetched struct{ dir, name string }

const contentName = "content"

func (f fetched) content() string { return filepath.Join(f.dir, contentName) }

func (f fetched) isDirectory() bool {
	info, err := os.Lstat(f.content())
	return err == nil && info.IsDir()
}

func (f fetched) remove() { _ = os.RemoveAll(f.dir) }

// tickets hold fetched artifacts until the browser takes them.
type tickets struct {
	mu      sync.Mutex
	waiting map[string]fetched
}

func (t *tickets) issue(file fetched) (id string) {
	id = rand.Text()
	t.mu.Lock()
	defer t.mu.Unlock()
	lazymap.Set(&t.waiting, id, file)
	time.AfterFunc(ticketLife, func() {
		if file, ok := t.take(id); ok {
			file.remove()
		}
	})
	return id
}

func (t *tickets) take(id string) (file fetched, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	file, ok = t.waiting[id]
	delete(t.waiting, id)
	return file, ok
}

func (t *tickets) removeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, file := range t.waiting {
		file.remove()
	}
	clear(t.waiting)
}

// ServeHTTP sends a file as it is, and a directory as a zip archive. Both are attachments, so that no step's HTML runs as the page.
func (t *tickets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	file, ok := t.take(r.PathValue("ticket"))
	if !ok {
		http.Error(w, "this download has been used, or has expired", http.StatusNotFound)
		return
	}
	defer file.remove()
	root, err := os.OpenRoot(file.dir) // No link leads out of it.
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = root.Close() }()

	attach := func(name string) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	}
	name := download.FileName(file.name)
	if !file.isDirectory() {
		attach(name)
		http.ServeFileFS(w, r, root.FS(), contentName)
		return
	}
	attach(name + ".zip")
	if (archive.Source{FS: archive.RootFS(root), Name: contentName, Top: name}).WriteZip(w) != nil {
		panic(http.ErrAbortHandler) // or the browser would keep half an archive
	}
}
