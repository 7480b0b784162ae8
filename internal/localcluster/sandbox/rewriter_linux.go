package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A rewriter replaces mount targets in text by their sources. It lists longer targets first.
type rewriter []Mount

// newRewriter links each mounted file into links under its target's name, because a program may
// choose what to do by the name that it is called by.
func newRewriter(mounts []Mount, links string) (rewriter, error) {
	var r rewriter
	for i, m := range mounts {
		m.Target = filepath.Join("/", m.Target)
		info, err := os.Stat(m.Source)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			link := filepath.Join(links, strconv.Itoa(i), filepath.Base(m.Target))
			if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
				return nil, err
			}
			if err := os.Symlink(m.Source, link); err != nil {
				return nil, err
			}
			m.Source = link
		}
		r = append(r, m)
	}
	slices.SortStableFunc(r, func(a, b Mount) int { return cmp.Compare(len(b.Target), len(a.Target)) })
	return r, nil
}

// rewrite replaces a target only where it begins a path and ends at the end of a path element.
func (r rewriter) rewrite(text string) string {
	var out strings.Builder
	for i := 0; i < len(text); {
		if text[i] == '/' && (i == 0 || text[i-1] != '/' && !isNameByte(text[i-1])) {
			if m, ok := r.match(text[i:]); ok {
				out.WriteString(m.Source)
				i += len(m.Target)
				continue
			}
		}
		out.WriteByte(text[i])
		i++
	}
	return out.String()
}

func (r rewriter) rewriteAll(args []string) {
	for i, arg := range args {
		args[i] = r.rewrite(arg)
	}
}

func (r rewriter) match(text string) (Mount, bool) {
	for _, m := range r {
		if rest, ok := strings.CutPrefix(text, m.Target); ok && (rest == "" || !isNameByte(rest[0])) {
			return m, true
		}
	}
	return Mount{}, false
}

func isNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b >= 0x80 ||
		strings.IndexByte("._-+~@", b) >= 0
}
