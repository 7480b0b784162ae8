// Package storeapi is what the store and its clients agree on: objects, names,
// headers and errors. It imports the standard library alone.
package storeapi

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"
)

// Audience is what a service account's token must be issued for.
const Audience = "tiphys-store"

// Latest stands for the version of a package that was uploaded last.
const Latest = "latest"

const (
	// HeaderToken carries the credential where a proxy would strip Authorization, as the API server's does.
	HeaderToken = "Tiphys-Token"
	// HeaderSHA256 is the content's checksum in hex. In an upload it may be Appended instead.
	HeaderSHA256 = "Tiphys-Sha256"
	// Appended says that the checksum is the body's last 32 bytes. Unlike a trailer, that survives every proxy.
	Appended = "appended"
	// HeaderVersion and HeaderFormat describe a package that is being downloaded.
	HeaderVersion = "Tiphys-Version"
	HeaderFormat  = "Tiphys-Format"
)

// Format says what a reader should do with a package's bytes. The store never looks inside them.
type Format string

const (
	// FormatFile is to be taken as it is, even if it looks like an archive.
	FormatFile Format = "file"
	// FormatTar is a gzipped tar archive of a file or a directory, to be unpacked.
	FormatTar Format = "tar"
	// FormatZip is a zip archive, to be unpacked.
	FormatZip Format = "zip"
)

// Content identifies stored bytes.
type Content struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Metadata is the part of a package that may change.
type Metadata struct {
	Description string            `json:"description,omitempty"`
	Contact     string            `json:"contact,omitempty"`
	Properties  map[string]string `json:"properties,omitempty"`
}

// MetadataPatch is a JSON merge patch of Metadata: a nil field stays, and a nil property is removed.
type MetadataPatch struct {
	Description *string            `json:"description,omitempty"`
	Contact     *string            `json:"contact,omitempty"`
	Properties  map[string]*string `json:"properties,omitempty"`
}

// Ref names one version of a package.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Version   string `json:"version"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name + "@" + r.Version }

// Package is one version, whose content never changes.
type Package struct {
	Ref
	Content
	Metadata

	Format Format `json:"format"`
	// Uploader is the name under which Kubernetes knows whoever uploaded it.
	Uploader string    `json:"uploader"`
	Created  time.Time `json:"created"`
	Updated  time.Time `json:"updated"`
}

// Artifact is a plain file under a key, which a later upload replaces.
type Artifact struct {
	Key string `json:"key"`
	Content

	Created time.Time `json:"created"`
}

// List is the reply to a listing.
type List[T any] struct {
	Items []T `json:"items"`
}

// KubeconfigExtension names an Access in the extensions of a kubeconfig's cluster.
const KubeconfigExtension = "tiphys.io/store"

// Access says how to reach a cluster's store without the API server's proxy.
type Access struct {
	URL string `json:"url"`
	// CA is the store's CA in PEM, if it is not among the system's roots.
	CA string `json:"ca,omitempty"`
	// Token is a credential for the store alone. Without one, the client logs in through the API server.
	Token string `json:"token,omitempty"`
}

// FormatSize writes a number of bytes for people.
func FormatSize(size int64) string {
	if size < 1024 {
		return fmt.Sprintf("%d B", size)
	}
	value := float64(size) / 1024
	units := "KMGTPE"
	for ; value >= 1024; value /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, units[0])
}

// A login proves who someone is without showing the store a credential of the cluster. The
// client makes up a token, and creates a CertificateSigningRequest that is named after the
// token's hash. The API server records its creator in it, where the store reads who that was.
const (
	// LoginPrefix begins the token of a login.
	LoginPrefix = "tiphys-login."
	// LoginSigner is the request's signer. None has that name, so no certificate is issued.
	LoginSigner = "tiphys.io/store"
)

// LoginName returns the name of the request that identifies a token's owner.
func LoginName(token string) string {
	sum := sha256.Sum256([]byte(token))
	return "tiphys-store-" + hex.EncodeToString(sum[:20])
}
