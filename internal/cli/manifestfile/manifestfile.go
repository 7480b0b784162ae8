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
// .json files below a directory, tests aside, or in stdin for "-". A file that is reached twice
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

func (r *reader) fail(file string, err error) { r.problems = append(r.problems, problemIn(file, err)) }

func problemIn(file string, err error) Problem {
	problem := Problem{Message: err.Error()}
	if located, ok := errors.AsType[Problem](err); ok {
		problem = located
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		problem.Message = pathErr.Err.Error()
	}
	problem.File = file
	return problem
}

// readDir leaves out tests, which are no manifests.
func (r *reader) readDir(dir string) {
	files, problems := List(dir, true)
	r.problems = append(r.problems, problems...)
	for _, file := range files {
		before := len(r.documents)
		r.readFile(file)
		kept := slices.DeleteFunc(r.documents[before:], func(d Document) bool { return d.IsTest() })
		r.documents = r.documents[:before+len(kept)]
	}
}

// List returns the .yaml, .yml and .json files in a directory, and if deep is set those below it. It skips hidden
// entries, which belong to editors and other tools, and follows no link to a directory, so it cannot loop.
func List(dir string, deep bool) (files []string, problems Problems) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		problems = append(problems, problemIn(dir, err))
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir() && deep:
			below, more := List(path, deep)
			files, problems = append(files, below...), append(problems, more...)
		case IsManifestFile(path):
			// Opening a pipe would block.
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				files = append(files, path)
			}
		}
	}
	return files, problems
}

// IsManifestFile reports whether a path has the extension of YAML or JSON.
func IsManifestFile(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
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
