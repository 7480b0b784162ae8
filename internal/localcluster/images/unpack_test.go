package images

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/testing/imagetest"
)

// With short names, layers read like listings.
type entry = imagetest.Entry

var file, directory, symlink, hardLink = imagetest.File, imagetest.Dir, imagetest.Symlink, imagetest.HardLink

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tempDir may come to hold read-only directories.
func tempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() { must(t, sandbox.RemoveAll(dir)) })
	return dir
}

func unpackInto(t *testing.T, root string, layers ...[]entry) error {
	t.Helper()
	tree, err := newTree(root)
	must(t, err)
	for _, entries := range layers {
		if err := tree.apply(bytes.NewReader(imagetest.Tar(t, entries...))); err != nil {
			return err
		}
	}
	return tree.finishDirs(root)
}

// listing describes each entry beneath root in a line.
func listing(t *testing.T, root string) (lines []string) {
	t.Helper()
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		line := fmt.Sprintf("%s %v", strings.TrimPrefix(path, root+"/"), info.Mode())
		if link, err := os.Readlink(path); err == nil {
			line = strings.TrimPrefix(path, root+"/") + " -> " + link
		} else if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			must(t, err)
			line += " " + string(content)
		}
		if path != root {
			lines = append(lines, line)
		}
		return nil
	}))
	return lines
}

func TestLayersApplyInOrder(t *testing.T) {
	for name, test := range map[string]struct {
		layers [][]entry
		want   []string
	}{
		"whiteouts": {
			[][]entry{
				{file("a", 0o644, "1"), file("d/b", 0o644, "2"), file("kept", 0o644, "3"), file("again", 0o644, "old")},
				{file(".wh.a", 0, ""), file("./.wh.d", 0, ""), file("x/.wh.absent", 0, ""), file("again", 0o644, "new"), file(".wh.again", 0, "")},
			},
			[]string{"again -rw-r--r-- new", "kept -rw-r--r-- 3"},
		},
		"an opaque directory keeps its own layer, wherever the marker is": {
			[][]entry{
				{file("d/old", 0o644, "1"), file("d/sub/old", 0o644, "2"), file("beside", 0o644, "3")},
				{file("d/sub/early", 0o644, "4"), file("d/.wh..wh..opq", 0, ""), file("d/late", 0o644, "5")},
			},
			[]string{"beside -rw-r--r-- 3", "d drwxr-xr-x", "d/late -rw-r--r-- 5", "d/sub drwxr-xr-x", "d/sub/early -rw-r--r-- 4"},
		},
		"a hard link outlives a change to its other name": {
			[][]entry{{file("a", 0o755, "old")}, {hardLink("b", "a"), hardLink("c", "/a")}, {file("a", 0o600, "new"), file(".wh.c", 0, "")}},
			[]string{"a -rw------- new", "b -rwxr-xr-x old"},
		},
		"links lead where they will in the container": {
			[][]entry{
				{directory("usr/lib", 0o755), symlink("lib", "/usr/lib"), symlink("link", "usr/file")},
				{file("lib/x", 0o644, "1"), file("link", 0o644, "2")},
			},
			[]string{"lib -> /usr/lib", "link -rw-r--r-- 2", "usr drwxr-xr-x", "usr/lib drwxr-xr-x", "usr/lib/x -rw-r--r-- 1"},
		},
		"an entry replaces one of another kind": {
			[][]entry{{file("a/x", 0o644, "1"), file("b", 0o644, "2"), symlink("c", "a")}, {file("a", 0o644, "3"), directory("b", 0o750), directory("c", 0o755)}},
			[]string{"a -rw-r--r-- 3", "b drwxr-x---", "c drwxr-xr-x"},
		},
		"modes": {
			[][]entry{
				{directory("ro", 0o555), file("ro/a", 0o444, "1"), directory("tmp", 0o1777), file("su", 0o4755, "2"), directory("gone", 0o500)},
				{file("ro/b", 0o400, "3"), file("ro/.wh.a", 0, ""), file(".wh.gone", 0, "")},
				{file("gone/back", 0o644, "4"), {Header: tar.Header{Typeflag: tar.TypeChar, Name: "null"}}, {Header: tar.Header{Typeflag: tar.TypeFifo, Name: "pipe", Mode: 0o640}}},
			},
			[]string{"gone drwxr-xr-x", "gone/back -rw-r--r-- 4", "pipe prw-r-----", "ro dr-xr-xr-x", "ro/b -r-------- 3", "su -rwxr-xr-x 2", "tmp dtrwxrwxrwx"},
		},
	} {
		root := filepath.Join(tempDir(t), "root")
		must(t, unpackInto(t, root, test.layers...))
		if diff := cmp.Diff(test.want, listing(t, root)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestFilesKeepTheirIdentityTimeAndOwner(t *testing.T) {
	root, regular := filepath.Join(tempDir(t), "root"), file("a", 0o644, "").OwnedBy(1234)
	regular.ModTime = time.Unix(1e9, 0)
	must(t, unpackInto(t, root, []entry{regular, hardLink("b", "a")}))
	a, err := os.Stat(root + "/a")
	must(t, err)
	b, err := os.Stat(root + "/b")
	must(t, err)
	owner := os.Geteuid()
	if os.Chown(t.TempDir(), 1234, 1234) == nil {
		owner = 1234
	}
	if got := int(a.Sys().(*syscall.Stat_t).Uid); !os.SameFile(a, b) || !a.ModTime().Equal(regular.ModTime) || got != owner {
		t.Errorf("one file: %t, time %v, owner %d", os.SameFile(a, b), a.ModTime(), got)
	}
}

func TestNoLayerReachesOutsideItsDirectory(t *testing.T) {
	dir := tempDir(t)
	outside := filepath.Join(dir, "outside")
	must(t, unpackInto(t, outside, []entry{file("file", 0o600, "mine"), directory("sub", 0o700)}))
	before := listing(t, dir)
	for name, test := range map[string]struct {
		entries []entry
		fault   string
	}{
		"dots":                   {[]entry{file("../outside/file", 0o644, "x"), file("a/../../outside/new", 0o644, "x")}, ""},
		"an absolute name":       {[]entry{file(outside+"/file", 0o644, "x")}, ""},
		"an absolute link":       {[]entry{symlink("l", outside), file("l/file", 0o644, "x"), directory("l/sub", 0o777)}, ""},
		"a relative link":        {[]entry{symlink("l", "../outside"), file("l/new", 0o644, "x")}, ""},
		"a link to a file":       {[]entry{symlink("l", outside+"/file").OwnedBy(7), hardLink("h", "l"), file("l", 0o666, "x")}, ""},
		"a directory, then link": {[]entry{directory("d", 0o777), directory("d/sub", 0o777), symlink("d", outside)}, ""},
		"whiteouts":              {[]entry{symlink("l", outside), file("l/.wh.file", 0, ""), file("l/.wh..wh..opq", 0, ""), file("../.wh.outside", 0, "")}, ""},
		"a whiteout of dots":     {[]entry{file(".wh...", 0, "")}, "names no file"},
		"a hard link":            {[]entry{hardLink("h", "../outside/file")}, "which the image lacks"},
		"a hard link via a link": {[]entry{symlink("l", outside), hardLink("h", "l/file")}, "which the image lacks"},
		"a link as the root":     {[]entry{symlink(".", outside)}, "must be a directory"},
		"a loop":                 {[]entry{symlink("l", "l"), file("l/x", 0o644, "")}, "too many levels"},
	} {
		root := filepath.Join(dir, "root")
		if err := unpackInto(t, root, test.entries); (err == nil) != (test.fault == "") || !strings.Contains(fmt.Sprint(err), test.fault) {
			t.Errorf("%s: got %v, want %q", name, err, test.fault)
		}
		must(t, sandbox.RemoveAll(root))
		if diff := cmp.Diff(before, listing(t, dir)); diff != "" {
			t.Fatalf("%s:\n%s", name, diff)
		}
	}
}

func TestUserIsLookedUpInTheImage(t *testing.T) {
	image := &Image{Root: filepath.Join(tempDir(t), "root")}
	must(t, unpackInto(t, image.Root, []entry{
		file("real/passwd", 0o644, "root:x:0:0::/root:/bin/sh\nbroken\napp:x:100:101::/app:/bin/sh\n"),
		file("real/group", 0o644, "staff:x:50:other,app\napp:x:101:\n"), symlink("etc", "/real"),
	}))
	for given, want := range map[[2]string]string{
		{"", ""}:         "{0 0 []} /root <nil>",
		{"app", ""}:      "{100 101 [50]} /app <nil>",
		{"100", "staff"}: "{100 50 [50]} /app <nil>",
		{"7", ""}:        "{7 0 []} / <nil>",
		{"7", "8"}:       "{7 8 []} / <nil>",
		{"medea", ""}:    `{0 0 []}  user "medea" is not in the image's /etc/passwd`,
		{"app", "crew"}:  `{0 0 []}  group "crew" is not in the image's /etc/group`,
	} {
		user, home, err := image.LookUpUser(given[0], given[1])
		if got := fmt.Sprintf("%v %s %v", user, home, err); got != want {
			t.Errorf("%q gives %s, want %s", given, got, want)
		}
	}
}
