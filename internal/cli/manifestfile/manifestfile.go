// Package manifestfile reads manifest files as people save them, and ties each problem in them to its file and
// line. What makes an object valid is decided by workflow/validate and workflow/schedule.
package manifestfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Limits on one file. Kubernetes itself stores no object above 1.5 MiB.
const (
	maxFileSize = 4 << 20
	maxDepth    = 1000
	// maxMarks bounds the parser's tree, which it builds before we can count values.
	maxMarks = 500_000
	// These two count what aliases and merge keys expand to.
	maxValues       = 1_000_000
	maxExpandedSize = 16 << 20
)

// Read returns the documents at each path: those in a file, in the .yaml, .yml and
// .json files below a directory, or in stdin for "-". A file that is reached twice
// is read once. The problems come with the documents that could be read.
func Read(stdin io.Reader, paths ...string) ([]Document, Problems) {
	r := reader{seen: map[string]bool{}}
	for i, path := range paths {
		r.argument = i
		if path == "-" {
			r.read("<stdin>", stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			r.readDir(path)
		} else {
			r.readFile(path)
		}
	}
	return r.documents, r.problems
}

type reader struct {
	documents []Document
	problems  Problems
	argument  int
	seen      map[string]bool // by absolute path
}

func (r *reader) fail(file string, err error) {
	problem := Problem{Message: err.Error()}
	if located, ok := errors.AsType[Problem](err); ok {
		problem = located
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		problem.Message = pathErr.Err.Error()
	}
	problem.File = file
	r.problems = append(r.problems, problem)
}

// readDir skips hidden entries, which belong to editors and other tools, and
// follows no link to a directory, so it cannot loop.
func (r *reader) readDir(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		r.fail(dir, err)
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			r.readDir(path)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			// Opening a pipe would block.
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				r.readFile(path)
			}
		}
	}
}

func (r *reader) readFile(path string) {
	if absolute, err := filepath.Abs(path); err == nil {
		if r.seen[absolute] {
			return
		}
		r.seen[absolute] = true
	}
	file, err := os.Open(path)
	if err != nil {
		r.fail(path, err)
		return
	}
	defer func() { _ = file.Close() }()
	r.read(path, file)
}

func (r *reader) read(file string, from io.Reader) {
	data, err := io.ReadAll(io.LimitReader(from, maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	if err == nil {
		data, err = decodeText(data)
	}
	if err != nil {
		r.fail(file, err)
		return
	}
	roots, err := parse(data)
	var c converter
	for _, root := range roots {
		if err := r.addDocuments(file, &c, root, 0); err != nil {
			r.fail(file, err)
		}
		if c.overLimit() {
			break
		}
	}
	if err != nil {
		r.fail(file, err)
	}
}
