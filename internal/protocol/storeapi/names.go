package storeapi

import (
	"cmp"
	"regexp"
	"strings"
	"unicode/utf8"
)

const (
	maxKeyBytes      = 1024
	maxKeyDepth      = 64
	maxMetadataBytes = 4096
)

var (
	namespacePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	namePattern      = regexp.MustCompile(`^[a-z0-9]([a-z0-9._-]*[a-z0-9])?$`)
	versionPattern   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]*$`)
	propertyPattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)
)

func check(what, value string, pattern *regexp.Regexp, limit int, rule string) error {
	if len(value) > limit || !pattern.MatchString(value) {
		return Errorf(Invalid, "%s %.140q is not valid: use at most %d %s", what, value, limit, rule)
	}
	return nil
}

// CheckNamespace accepts what Kubernetes does.
func CheckNamespace(namespace string) error {
	return check("namespace", namespace, namespacePattern, 63,
		"lower-case letters, digits and '-', with a letter or digit at each end")
}

// CheckName accepts the name of a package.
func CheckName(name string) error {
	return check("package name", name, namePattern, 128,
		"lower-case letters, digits, '.', '_' and '-', with a letter or digit at each end")
}

// checkVersion accepts a version, or Latest.
func checkVersion(version string) error {
	return check("version", version, versionPattern, 128, "letters, digits, '.', '_', '+' and '-', with a letter or digit first")
}

// Check accepts a reference whose three parts are valid.
func (r Ref) Check() error {
	return cmp.Or(CheckNamespace(r.Namespace), CheckName(r.Name), checkVersion(r.Version))
}

// ParseRef reads "name@version", or "name", which means the latest version.
func ParseRef(namespace, text string) (Ref, error) {
	name, version, versioned := strings.Cut(text, "@")
	if !versioned {
		version = Latest
	}
	ref := Ref{Namespace: namespace, Name: name, Version: version}
	return ref, ref.Check()
}

// CheckKey accepts the key of an artifact: a clean, relative, slash-separated path of any text.
func CheckKey(key string) error {
	switch {
	case len(key) > maxKeyBytes || strings.Count(key, "/") >= maxKeyDepth:
		return Errorf(Invalid, "key %.140q is not valid: it may have at most %d bytes and %d parts",
			key, maxKeyBytes, maxKeyDepth)
	case !utf8.ValidString(key) || strings.ContainsRune(key, 0):
		return Errorf(Invalid, "key %q is not valid: it must be UTF-8 without NUL", key)
	}
	for part := range strings.SplitSeq(key, "/") {
		if part == "" || part == "." || part == ".." {
			return Errorf(Invalid, `key %q is not valid: no part of it may be empty, "." or ".."`, key)
		}
	}
	return nil
}

// Check accepts a known format.
func (f Format) Check() error {
	if f != FormatFile && f != FormatTar && f != FormatZip {
		return Errorf(Invalid, "format %.40q is not file, tar or zip", string(f))
	}
	return nil
}

// Check accepts metadata that is text and fits.
func (m Metadata) Check() error {
	size := len(m.Description) + len(m.Contact)
	isText := utf8.ValidString(m.Description) && utf8.ValidString(m.Contact)
	for name, value := range m.Properties {
		const rule = "letters, digits, '.', '_', '/' and '-', with a letter or digit first"
		if err := check("property name", name, propertyPattern, 128, rule); err != nil {
			return err
		}
		size += len(name) + len(value)
		isText = isText && utf8.ValidString(value)
	}
	switch {
	case !isText:
		return Errorf(Invalid, "the description, contact and properties must be UTF-8")
	case size > maxMetadataBytes:
		return Errorf(Invalid, "the description, contact and properties take %d bytes, and the limit is %d",
			size, maxMetadataBytes)
	}
	return nil
}
