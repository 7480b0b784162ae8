// Package s3test is a small S3 service in memory, on loopback, for tests. It checks
// which access key signed a request and each body's MD5, but not the signature itself.
package s3test

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// Bucket exists from the start, and AccessKey is the only one that is let in.
	Bucket    = "bucket"
	AccessKey = "the-access-key"

	// pageSize is small, so that listings take several pages.
	pageSize = 3
)

// Server runs until its test ends.
type Server struct {
	*httptest.Server

	mu        sync.Mutex
	buckets   map[string]map[string][]byte
	uploads   map[string]map[int][]byte
	ages      map[string]time.Duration
	metadata  map[string]http.Header
	started   int
	intercept func(http.ResponseWriter, *http.Request) bool
}

// Start serves plain HTTP, or HTTPS with the certificate of httptest.
func Start(t testing.TB, secure bool) *Server {
	s := &Server{
		buckets: map[string]map[string][]byte{Bucket: {}}, uploads: map[string]map[int][]byte{},
		ages: map[string]time.Duration{}, metadata: map[string]http.Header{},
	}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	if secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

// Endpoint returns host:port.
func (s *Server) Endpoint() string { return s.Listener.Addr().String() }

// Intercept shows each request to a function, one at a time, which returns true if it has answered.
func (s *Server) Intercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// Put adds an object to Bucket.
func (s *Server) Put(key, content string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[Bucket][key] = []byte(content)
	delete(s.metadata, key)
}

// Backdate makes listings say that a key was written so long ago.
func (s *Server) Backdate(key string, age time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ages[key] = age
}

// Keys lists Bucket in order.
func (s *Server) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.buckets[Bucket]))
}

// OpenUploads counts the multipart uploads that were neither completed nor aborted.
func (s *Server) OpenUploads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.uploads)
}

// Refuse answers with an error of S3's.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>the test server says no</Message></Error>", code)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.intercept != nil && s.intercept(w, r) {
		return
	}
	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	objects := s.buckets[name]
	query := r.URL.Query()
	sum := md5.Sum(body)
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum))
	switch digest := r.Header.Get("Content-Md5"); {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential="+AccessKey+"/"):
		Refuse(w, http.StatusForbidden, "InvalidAccessKeyId")
	case digest != "" && digest != base64.StdEncoding.EncodeToString(sum[:]):
		Refuse(w, http.StatusBadRequest, "BadDigest")
	case objects == nil && key == "" && r.Method == http.MethodPut:
		s.buckets[name] = map[string][]byte{}
	case objects == nil:
		Refuse(w, http.StatusNotFound, "NoSuchBucket")
	case query.Has("location"):
		_, _ = io.WriteString(w, "<LocationConstraint/>")
	case query.Has("list-type"):
		s.list(w, objects, query)
	case key == "":
	case query.Has("uploads") || query.Has("uploadId"):
		s.multipart(w, r, objects, key, body)
	case r.Method == http.MethodPut && !meetsConditions(r, objects[key]):
		Refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		objects[key] = body
		s.metadata[key] = userMetadata(r)
	case r.Method == http.MethodDelete:
		delete(objects, key)
		w.WriteHeader(http.StatusNoContent)
	case objects[key] == nil:
		Refuse(w, http.StatusNotFound, "NoSuchKey")
	default:
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(objects[key])))
		maps.Copy(w.Header(), s.metadata[key])
		http.ServeContent(w, r, "", time.Now().Add(-s.ages[key]), bytes.NewReader(objects[key]))
	}
}

func userMetadata(r *http.Request) http.Header {
	header := r.Header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool { return !strings.HasPrefix(name, "X-Amz-Meta-") })
	return header
}

// meetsConditions takes an object that is nil as absent.
func meetsConditions(r *http.Request, object []byte) bool {
	if match := r.Header.Get("If-Match"); match != "" {
		return object != nil && match == fmt.Sprintf(`"%x"`, md5.Sum(object))
	}
	return object == nil || r.Header.Get("If-None-Match") != "*"
}

func (s *Server) list(w http.ResponseWriter, objects map[string][]byte, query url.Values) {
	type object struct {
		Key          string
		Size         int
		LastModified time.Time
	}
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []object
		IsTruncated           bool
		NextContinuationToken string
	}
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if !strings.HasPrefix(key, query.Get("prefix")) || key <= query.Get("continuation-token") {
			continue
		}
		page.IsTruncated = len(page.Contents) == pageSize
		if page.IsTruncated {
			break
		}
		page.Contents = append(page.Contents, object{key, len(objects[key]), time.Now().Add(-s.ages[key])})
		page.NextContinuationToken = key
	}
	_ = xml.NewEncoder(w).Encode(page)
}

func (s *Server) multipart(w http.ResponseWriter, r *http.Request, objects map[string][]byte, key string, body []byte) {
	id := r.URL.Query().Get("uploadId")
	switch parts := s.uploads[id]; {
	case id == "":
		s.started++
		s.metadata[key] = userMetadata(r)
		s.uploads[strconv.Itoa(s.started)] = map[int][]byte{}
		_, _ = fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%d</UploadId></InitiateMultipartUploadResult>",
			s.started)
	case parts == nil:
		Refuse(w, http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut:
		number, _ := strconv.Atoi(r.URL.Query().Get("partNumber"))
		parts[number] = body
	case r.Method == http.MethodDelete:
		delete(s.uploads, id)
		w.WriteHeader(http.StatusNoContent)
	default:
		var chosen struct{ Part []struct{ PartNumber int } }
		if xml.Unmarshal(body, &chosen) != nil {
			Refuse(w, http.StatusBadRequest, "MalformedXML")
			return
		}
		objects[key] = []byte{}
		for _, part := range chosen.Part {
			objects[key] = append(objects[key], parts[part.PartNumber]...)
		}
		delete(s.uploads, id)
		_, _ = fmt.Fprintf(w, "<CompleteMultipartUploadResult><Bucket>%s</Bucket></CompleteMultipartUploadResult>", Bucket)
	}
}
