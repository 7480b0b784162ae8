package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type format struct {
	write   func(Source, io.Writer) error
	extract func(t *testing.T, data []byte, dir string) error
	// craft makes an archive of entries that no Source would give. A file's content is "payload".
	craft func(t *testing.T, entries []entry) []byte
}

var formats = map[string]format{
	"tar": {
		write:   func(s Source, w io.Writer) error { return s.WriteTar(w, DefaultLevel) },
		extract: func(_ *testing.T, data []byte, dir string) error { return ExtractTar(bytes.NewReader(data), dir) },
		craft:   craftTar,
	},
	"zip": {
		write: Source.WriteZip,
		extract: func(t *testing.T, data []byte, dir string) error {
			file := filepath.Join(t.TempDir(), "zip")
			must(t, os.WriteFile(file, data, 0o600))
			return ExtractZip(file, dir)
		},
		craft: craftZip,
	},
}

func craftTar(t *testing.T, entries []entry) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		header, content := &tar.Header{Name: e.name, Linkname: e.link, Mode: 0o4777}, ""
		switch {
		case e.mode == fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case e.mode == fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
		case e.link != "":
			header.Typeflag = tar.TypeLink
		default:
			header.Size, content = 7, "payload"
		}
		must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, w.Close())
	return data.Bytes()
}

func craftZip(t *testing.T, entries []entry) []byte {
	var data bytes.Buffer
	w := zip.NewWriter(&data)
	for _, e := range entries {
		header, content := &zip.FileHeader{Name: e.name}, "payload"
		header.SetMode(e.mode | fs.ModeSetuid | 0o777)
		if e.mode != 0 {
			content = e.link
		}
		member, err := w.CreateHeader(header)
		must(t, err)
		_, err = io.WriteString(member, content)
		must(t, err)
	}
	must(t, w.Close())
	return data.Bytes()
}

func TestRoundTripKeepsModesTimesLinksAndEmptyDirectories(t *testing.T) {
	then := time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)
	long := strings.Repeat("é", 100)
	source := Source{Name: "src", Top: "top", FS: fstest.MapFS{
		"src/run":          {Data: []byte("#!"), Mode: 0o750, ModTime: then},
		"src/deep/" + long: {Data: []byte("long"), Mode: 0o644},
		"src/empty":        {Mode: fs.ModeDir | 0o755},
		"src/link":         {Data: []byte("/usr/bin/python"), Mode: fs.ModeSymlink | 0o777},
		"src/pipe":         {Mode: fs.ModeNamedPipe},
		"src-other":        {},
	}}
	for name, f := range formats {
		t.Run(name, func(t *testing.T) {
			var data bytes.Buffer
			must(t, f.write(source, &data))
			dir := filepath.Join(t.TempDir(), "out")
			must(t, f.extract(t, data.Bytes(), dir))
			top, err := Unwrap(dir)
			must(t, err)
			entries, err := os.ReadDir(top)
			must(t, err)
			if filepath.Base(top) != "top" || len(entries) != 4 || !entries[1].IsDir() {
				t.Fatalf("%s holds %v, want deep, empty, link and run", top, entries)
			}
			info, err := os.Stat(top + "/run")
			must(t, err)
			if info.Mode() != 0o750 || !info.ModTime().Equal(then) {
				t.Errorf("run has mode %v and time %v", info.Mode(), info.ModTime())
			}
			if target, _ := os.Readlink(top + "/link"); target != "/usr/bin/python" {
				t.Errorf("link leads to %q", target)
			}
			if content, _ := os.ReadFile(top + "/deep/" + long); string(content) != "long" {
				t.Errorf("the file with a long name holds %q", content)
			}
		})
	}
}

func TestReproducibleArchiveDependsOnContentAlone(t *testing.T) {
	for name, f := range formats {
		pack := func(dir string, file fstest.MapFile) string {
			var data bytes.Buffer
			must(t, f.write(Source{FS: fstest.MapFS{dir + "/f": &file}, Name: dir, Top: "model", Reproducible: true}, &data))
			return data.String()
		}
		first := pack("a", fstest.MapFile{Data: []byte("x"), Mode: 0o600, ModTime: time.Now()})
		if first != pack("b", fstest.MapFile{Data: []byte("x"), Mode: 0o664, ModTime: time.Unix(1e9, 0)}) {
			t.Errorf("%s: a time, a umask or the directory's name changed the bytes", name)
		}
		if first == pack("a", fstest.MapFile{Data: []byte("x"), Mode: 0o700}) {
			t.Errorf("%s: the executable bit is lost", name)
		}
		dir := t.TempDir()
		must(t, f.extract(t, []byte(first), dir))
		if info, err := os.Stat(dir + "/model/f"); err != nil || info.ModTime().Year() < 2000 {
			t.Errorf("%s: a file with no time was not given the present one: %v", name, err)
		}
	}
}

func TestUnpackingStaysInItsDirectory(t *testing.T) {
	link := func(name, target string) entry { return entry{name: name, mode: fs.ModeSymlink, link: target} }
	// OUT stands for the directory that holds both the destination and a file, "victim".
	cases := map[string]struct {
		entries []entry
		// lands is where the payload ends up, or "" if the archive is refused.
		lands   string
		tarOnly bool
	}{
		"dots":                    {entries: []entry{{name: "../victim"}}},
		"dots further on":         {entries: []entry{{name: "a/../../victim"}}},
		"dots after a slash":      {entries: []entry{{name: "/../victim"}}},
		"absolute name":           {entries: []entry{{name: "OUT/victim"}}, lands: "OUT/victim"},
		"through a relative link": {entries: []entry{link("l", ".."), {name: "l/victim"}}},
		"through a rooted link":   {entries: []entry{link("l", "OUT"), {name: "l/victim"}}},
		"through two links":       {entries: []entry{link("a", "."), link("b", "a/.."), {name: "b/victim"}}},
		"directory over a link":   {entries: []entry{link("l", ".."), {name: "l", mode: fs.ModeDir}}},
		"file over a link":        {entries: []entry{link("l", "../victim"), {name: "l"}}, lands: "l"},
		"hard link by dots":       {entries: []entry{{name: "h", link: "../victim"}}, tarOnly: true},
		"hard link by root":       {entries: []entry{{name: "h", link: "OUT/victim"}}, tarOnly: true},
		"hard link through link":  {entries: []entry{link("l", ".."), {name: "h", link: "l/victim"}}, tarOnly: true},
		"hard link inside":        {entries: []entry{{name: "f"}, {name: "h", link: "f"}}, lands: "h", tarOnly: true},
	}
	for formatName, f := range formats {
		for name, c := range cases {
			if c.tarOnly && formatName != "tar" {
				continue
			}
			t.Run(formatName+"/"+name, func(t *testing.T) {
				out := t.TempDir()
				must(t, os.Chmod(out, 0o700))
				must(t, os.WriteFile(out+"/victim", []byte("intact"), 0o600))
				fill := strings.NewReplacer("OUT", out).Replace
				var entries []entry
				for _, e := range c.entries {
					entries = append(entries, entry{name: fill(e.name), mode: e.mode, link: fill(e.link)})
				}
				err := f.extract(t, f.craft(t, entries), out+"/dest")
				if c.lands == "" && (err == nil || !strings.Contains(err.Error(), "entry")) {
					t.Errorf("got %v, want an error that names the entry", err)
				}
				if c.lands != "" {
					must(t, err)
					if info, err := os.Lstat(filepath.Join(out, "dest", fill(c.lands))); err != nil || info.Size() != 7 || info.Mode() != 0o777 {
						t.Errorf("the payload is not a plain file without setuid: %v, %v", info, err)
					}
				}
				content, _ := os.ReadFile(out + "/victim")
				siblings, _ := os.ReadDir(out)
				if info, _ := os.Stat(out); string(content) != "intact" || len(siblings) != 2 || info.Mode().Perm() != 0o700 {
					t.Errorf("outside there is now %q among %v, in a directory of mode %v", content, siblings, info.Mode())
				}
			})
		}
	}
}

func TestLoneLinkIsNotAnArtifact(t *testing.T) {
	dir := t.TempDir()
	must(t, ExtractTar(bytes.NewReader(craftTar(t, []entry{{name: "l", mode: fs.ModeSymlink, link: ".."}})), dir))
	if top, err := Unwrap(dir); err == nil {
		t.Errorf("it stands for %s", top)
	}
}

func gzipped(t *testing.T, data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	must(t, err)
	must(t, w.Close())
	return packed.Bytes()
}

func TestSniffTarTakesOnlyGzippedTarAndLosesNothing(t *testing.T) {
	plain := craftTar(t, []entry{{name: "f"}})
	for name, data := range map[string][]byte{
		"tgz": gzipped(t, plain), "tar": plain, "gzip": gzipped(t, bytes.Repeat([]byte("text"), 1e5)), "empty": {}, "magic": gzipMagic,
	} {
		isTar, whole := SniffTar(bytes.NewReader(data))
		again, err := io.ReadAll(whole)
		if isTar != (name == "tgz") || err != nil || !bytes.Equal(again, data) {
			t.Errorf("%s: taken for a tgz: %v; read %d of %d bytes: %v", name, isTar, len(again), len(data), err)
		}
	}
}

func TestDamagedTarIsRefusedAndPaddedOneIsNot(t *testing.T) {
	good := gzipped(t, craftTar(t, []entry{{name: "f"}}))
	must(t, ExtractTar(bytes.NewReader(append(bytes.Clone(good), make([]byte, 512)...)), t.TempDir()))
	badSum := bytes.Clone(good)
	badSum[len(badSum)-6]++
	for name, data := range map[string][]byte{"cut": good[:len(good)-12], "checksum": badSum} {
		if ExtractTar(bytes.NewReader(data), t.TempDir()) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
