package node

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A container's log is a row of files, PATH, PATH.1, PATH.2 and so on, of which the last is written. None is
// ever renamed, so readers need no lock. The limits are a kubelet's containerLogMaxSize and containerLogMaxFiles.
const (
	maxLogSize  = 10 << 20
	maxLogFiles = 5
)

func logName(path string, number int) string {
	if number == 0 {
		return path
	}
	return path + "." + strconv.Itoa(number)
}

// rotatingWriter never divides a write between two files.
type rotatingWriter struct {
	path string
	// maxSize is the size of a file, or 0 to keep everything in one.
	maxSize int

	file         *os.File
	number, size int
}

func (w *rotatingWriter) create(number int) error {
	file, err := os.OpenFile(logName(w.path, number), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		w.file, w.number, w.size = file, number, 0
	}
	return err
}

func (w *rotatingWriter) write(records []byte) error {
	if w.maxSize > 0 && w.size > 0 && w.size+len(records) > w.maxSize {
		if err := w.rotate(); err != nil {
			return err
		}
	}
	w.size += len(records)
	_, err := w.file.Write(records)
	return err
}

func (w *rotatingWriter) rotate() error {
	full, next := w.file, w.number+1
	if oldest := next - maxLogFiles; oldest >= 0 {
		if err := os.Remove(logName(w.path, oldest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := w.create(next); err != nil {
		return err
	}
	return full.Close()
}

// rotatedReader reads the files of a log as one. It holds them open, so a rotation takes nothing from it.
type rotatedReader struct {
	path string
	// files is never empty. The first is being read.
	files []*os.File
	// next is the number after that of the last file.
	next int
}

// openRotated returns fs.ErrNotExist if the log has no file.
func openRotated(path string) (*rotatedReader, error) {
	r := &rotatedReader{path: path}
	found, err := r.openNewer()
	if err == nil && !found {
		err = fs.ErrNotExist
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// openNewer adds the files that were begun since the last call and are still there, and reports whether there are any.
func (r *rotatedReader) openNewer() (found bool, err error) {
	for !found {
		numbers, err := r.newerNumbers()
		if err != nil || len(numbers) == 0 {
			return false, err
		}
		for _, number := range numbers {
			file, err := os.Open(logName(r.path, number))
			if err == nil {
				r.files, found = append(r.files, file), true
			} else if !errors.Is(err, fs.ErrNotExist) {
				return false, err
			}
			r.next = number + 1
		}
	}
	return true, nil
}

func (r *rotatedReader) newerNumbers() ([]int, error) {
	entries, err := os.ReadDir(filepath.Dir(r.path))
	if errors.Is(err, fs.ErrNotExist) { // The pod has yet to start, or is gone.
		return nil, nil
	}
	var numbers []int
	for _, entry := range entries {
		container, suffix, _ := strings.Cut(entry.Name(), ".") // A container's name has no dot.
		number, _ := strconv.Atoi(suffix)                      // The first file has none.
		if container == filepath.Base(r.path) && number >= r.next {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Read returns io.EOF at the end of the last file, and may be called again when that has grown.
func (r *rotatedReader) Read(p []byte) (int, error) {
	for {
		n, err := r.files[0].Read(p)
		if !errors.Is(err, io.EOF) || len(r.files) == 1 {
			return n, err
		}
		r.drop(1)
	}
}

// drop closes the first n files.
func (r *rotatedReader) drop(n int) {
	for _, file := range r.files[:n] {
		_ = file.Close() // It was only read.
	}
	r.files = r.files[n:]
}

func (r *rotatedReader) close() { r.drop(len(r.files)) }

// seekToLastLines skips all but the last n whole records.
func (r *rotatedReader) seekToLastLines(n int64) (err error) {
	for i, file := range slices.Backward(r.files) {
		if n, err = seekBack(file, n); err != nil {
			return err
		}
		if n < 0 {
			r.drop(i)
			break
		}
	}
	return nil
}

// seekBack positions file after the newline that has n more after it, and returns -1.
// If it has too few, it positions file at its start, and returns n less their number.
func seekBack(file *os.File, n int64) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	buffer := make([]byte, 32<<10)
	for end > 0 {
		start := max(0, end-int64(len(buffer)))
		block := buffer[:end-start]
		if _, err := file.ReadAt(block, start); err != nil {
			return 0, err
		}
		for i, b := range slices.Backward(block) {
			if b != '\n' {
				continue
			}
			if n--; n < 0 {
				_, err := file.Seek(start+int64(i)+1, io.SeekStart)
				return n, err
			}
		}
		end = start
	}
	_, err = file.Seek(0, io.SeekStart)
	return n, err
}
