// Package redact keeps credentials out of errors, which end up in logs, events and a workflow's status.
// A server may quote what it was sent, and a library what the server said.
package redact

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// placeholder replaces a secret.
const placeholder = "[secret]"

// minLength leaves short values, such as the user name "git", visible: hiding them would garble other words.
const minLength = 4

// Secrets is a set of values to hide. The zero value is empty, and it is safe for concurrent use.
type Secrets struct {
	mu sync.Mutex
	// forms are longest first, as one may hold another.
	forms []string
}

// Add hides a value, as it is and as a URL or a quoted string spells it.
func (s *Secrets) Add(value string) {
	value = strings.TrimSpace(value)
	if len(value) < minLength {
		return
	}
	quoted := strconv.Quote(value)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forms = append(s.forms, value, url.QueryEscape(value), url.PathEscape(value), quoted[1:len(quoted)-1])
	slices.SortFunc(s.forms, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), strings.Compare(a, b)) })
	s.forms = slices.Compact(s.forms)
}

// AddHeader hides a header's value, and what follows its scheme, as in "Bearer ...".
func (s *Secrets) AddHeader(value string) {
	s.Add(value)
	if _, credential, ok := strings.Cut(value, " "); ok {
		s.Add(credential)
	}
}

// AddBasic hides a password, and the header that basic authentication makes of it.
func (s *Secrets) AddBasic(user, password string) {
	s.Add(password)
	if user != "" || password != "" {
		s.Add(base64.StdEncoding.EncodeToString([]byte(user + ":" + password)))
	}
}

// AddURL hides the parts of a URL that may be credentials: its user information and its query.
func (s *Secrets) AddURL(text string) {
	address, err := url.Parse(text)
	if err != nil {
		if strings.Contains(text, "://") { // there is no telling which part is what
			s.Add(text)
		}
		return
	}
	s.Add(address.RawQuery)
	if user := address.User; user != nil {
		password, hasPassword := user.Password()
		s.AddBasic(user.Username(), password)
		if !hasPassword && strings.HasPrefix(address.Scheme, "http") {
			s.Add(user.Username()) // a token
		}
	}
}

// Error returns err, which may be nil, with the secrets gone from its text. It still wraps what err wraps.
func (s *Secrets) Error(err error) error {
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var pairs []string
	for _, form := range s.forms {
		pairs = append(pairs, form, placeholder)
	}
	return redacted{strings.NewReplacer(pairs...).Replace(err.Error()), err}
}

type redacted struct {
	text  string
	cause error
}

func (e redacted) Error() string { return e.text }
func (e redacted) Unwrap() error { return e.cause }
