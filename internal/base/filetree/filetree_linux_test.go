package filetree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestCopyKeepsModesTimesAndLinksAndSkipsPipes(t *testing.T) {
	from, to, then := t.TempDir(), filepath.Join(t.TempDir(), "new", "copy"), time.Unix(1e9, 0)
	in := func(name string) string { return filepath.Join(from, name) }
	err := errors.Join(
		os.Mkdir(in("dir"), 0o700), os.WriteFile(in("dir/program"), []byte("12345"), 0o600), os.Chmod(in("dir/program"), 0o751),
		os.Chtimes(in("dir/program"), then, then), os.Chmod(in("dir"), 0o770|fs.ModeSticky),
		os.Symlink("/nowhere", in("link")), syscall.Mkfifo(in("pipe"), 0o600),
	)
	if err := errors.Join(err, Copy(from, to)); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(filepath.Join(to, "dir/program")); err != nil || info.Mode() != 0o751 || !info.ModTime().Equal(then) {
		t.Errorf("the file: %+v, %v", info, err)
	}
	if info, err := os.Stat(filepath.Join(to, "dir")); err != nil || info.Mode() != fs.ModeDir|fs.ModeSticky|0o770 {
		t.Errorf("the directory: %+v, %v", info, err)
	}
	if target, err := os.Readlink(filepath.Join(to, "link")); target != "/nowhere" {
		t.Errorf("the link leads to %q: %v", target, err)
	}
	if _, err := os.Lstat(filepath.Join(to, "pipe")); !errors.Is(err, fs.ErrNotExist) || Size(to) != 5 {
		t.Errorf("the pipe: %v; the size is %d", err, Size(to))
	}
}
