package artifact

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/sse"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/s3client"
	"github.com/tiphys-io/tiphys/workflow"
)

// s3Bucket is an objectStore in an S3-compatible service, as one artifact uses it.
type s3Bucket struct {
	mover    *Mover
	location *workflow.S3Artifact
	core     *minio.Core
	// The encryption of each object is either derived from customerKey, or shared.
	customerKey string
	shared      encrypt.ServerSide

	memory largeBuffers
	// creation guards exists.
	creation sync.Mutex
	exists   bool
}

var addressingStyles = map[string]minio.BucketLookupType{
	"": minio.BucketLookupAuto, "path": minio.BucketLookupPath, "virtual-hosted": minio.BucketLookupDNS,
}

func (m *Mover) s3Driver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.S3
	if l.Endpoint == "" || l.Bucket == "" {
		return nil, errors.New("s3 needs an endpoint and a bucket")
	}
	lookup, known := addressingStyles[l.AddressingStyle]
	if !known {
		return nil, fmt.Errorf("s3.addressingStyle %q is not path or virtual-hosted", l.AddressingStyle)
	}
	b := &s3Bucket{mover: m, location: l}
	secrets := &secretReader{mover: m}
	creds, err := m.s3Credentials(l, secrets)
	if err != nil {
		return nil, err
	}
	if err := b.chooseEncryption(secrets); err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca := secrets.exact("s3.caSecret", l.CASecret); ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(ca)) {
			return nil, errors.New("s3.caSecret holds no PEM certificate")
		}
	}
	if secrets.err != nil {
		return nil, secrets.err
	}
	transport := m.newTransport(config)
	transport.DisableCompression = true // an object with a Content-Encoding arrives as it was stored
	b.core, err = minio.NewCore(l.Endpoint, &minio.Options{
		Creds: creds, Secure: !ptr.Deref(l.Insecure, false), Transport: transport, Region: l.Region, BucketLookup: lookup,
		MaxRetries: 2, // the library needs a second try to follow a bucket to its region
	})
	if err != nil {
		return nil, fmt.Errorf("s3.endpoint %q is not of the form host[:port]: %w", l.Endpoint, err)
	}
	locate := func(key string) (_, _ string) { return fmt.Sprintf("s3://%s/%s at %s", l.Bucket, key, l.Endpoint), key }
	d := m.objectsIn(b, locate, l.Key)
	d.readRight = "s3:GetObject"
	return d, nil
}

// s3Credentials prefers the location's own keys to the pod's identity.
func (m *Mover) s3Credentials(l *workflow.S3Artifact, secrets *secretReader) (*credentials.Credentials, error) {
	id := strings.TrimSpace(secrets.exact("s3.accessKeySecret", l.AccessKeySecret))
	secret := strings.TrimSpace(secrets.exact("s3.secretKeySecret", l.SecretKeySecret))
	token := strings.TrimSpace(secrets.exact("s3.sessionTokenSecret", l.SessionTokenSecret))
	switch {
	case secrets.err != nil:
		return nil, secrets.err
	case id != "" && secret != "":
		return credentials.NewStaticV4(id, secret, token), nil
	case id != "" || secret != "":
		return nil, errors.New("s3.accessKeySecret and s3.secretKeySecret go together, and one of them is empty")
	case m.Personal && !takesPersonalIdentity(l):
		return nil, fmt.Errorf("it has no keys, and your AWS identity goes only to AWS: to send it there too, set AWS_ENDPOINT_URL_S3=%s",
			endpointURL(l))
	}
	return credentials.New(&s3client.Identity{
		RoleARN: l.RoleARN, Region: l.Region, Classify: stsError,
		Advice: "set accessKeySecret and secretKeySecret, or give the pod's service account an identity",
	}), nil
}

// Other names under amazonaws.com, such as a load balancer's, are anyone's to have.
var awsEndpoint = regexp.MustCompile(`^s3(-fips)?(\.dualstack)?([.-][a-z]{2}(-[a-z]+)+-\d)?\.amazonaws\.com(\.cn)?(:443)?$`)

func takesPersonalIdentity(l *workflow.S3Artifact) bool {
	endpoint := endpointURL(l)
	return endpoint.Scheme == "https" && awsEndpoint.MatchString(endpoint.Host) || os.Getenv("AWS_ENDPOINT_URL_S3") == endpoint.String()
}

func endpointURL(l *workflow.S3Artifact) *url.URL {
	if ptr.Deref(l.Insecure, false) {
		return &url.URL{Scheme: "http", Host: l.Endpoint}
	}
	return &url.URL{Scheme: "https", Host: l.Endpoint}
}

func stsError(err error) error {
	reply, _ := errors.AsType[credentials.ErrorResponse](err)
	switch reply.STSError.Code {
	case "Throttling", "IDPCommunicationError", "InternalFailure", "ServiceUnavailable":
		err = retryableError{err}
	}
	return networkError(err)
}

func (b *s3Bucket) chooseEncryption(secrets *secretReader) (err error) {
	options := b.location.EncryptionOptions
	if options == nil || !options.EnableEncryption {
		return nil
	}
	b.customerKey = secrets.exact("s3.encryptionOptions.serverSideCustomerKeySecret", options.ServerSideCustomerKeySecret)
	switch {
	case b.customerKey != "" && options.KMSKeyID != "":
		return errors.New("s3.encryptionOptions: kmsKeyId and serverSideCustomerKeySecret exclude each other")
	case b.customerKey != "" && ptr.Deref(b.location.Insecure, false):
		return errors.New("s3.encryptionOptions: a customer's key is never sent over an insecure connection")
	case options.KMSKeyID == "":
		b.shared = encrypt.NewSSE()
	case options.KMSEncryptionContext == "":
		b.shared, err = encrypt.NewSSEKMS(options.KMSKeyID, nil)
	case !json.Valid([]byte(options.KMSEncryptionContext)):
		return errors.New("s3.encryptionOptions.kmsEncryptionContext is not JSON")
	default:
		b.shared, err = encrypt.NewSSEKMS(options.KMSKeyID, json.RawMessage(options.KMSEncryptionContext))
	}
	return err
}

// encryption derives an object's key as Argo does, so that each reads what the other wrote. That takes 64 MiB.
func (b *s3Bucket) encryption(key string) encrypt.ServerSide {
	if b.customerKey == "" {
		return b.shared
	}
	defer b.memory.reserve(64 << 20)()
	return encrypt.DefaultPBKDF([]byte(b.customerKey), []byte(b.location.Bucket+key))
}

func s3Code(err error) string {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	return reply.Code
}

func s3Error(err error) error {
	reply, replied := errors.AsType[minio.ErrorResponse](err)
	if !replied {
		return networkError(err)
	}
	err = fmt.Errorf("%s: %w", reply.Code, err)
	switch reply.Code {
	case "RequestTimeout", "SlowDown", "InternalError", "OperationAborted", "BadDigest",
		"Throttling", "ThrottlingException", "RequestLimitExceeded":
		return retryableError{err}
	case minio.AccessDenied:
		return deniedError{err}
	}
	if retryableStatus(reply.StatusCode) {
		return retryableError{err}
	}
	return err
}

func (b *s3Bucket) get(ctx context.Context, key string) (io.ReadCloser, error) {
	options := minio.GetObjectOptions{ServerSideEncryption: b.encryption(key)}
	body, _, _, err := b.core.GetObject(ctx, b.location.Bucket, key, options)
	if s3Code(err) == minio.NoSuchKey {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, s3Error(err)
	}
	return retryableBody{body}, nil
}

func (b *s3Bucket) list(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	options := minio.ListObjectsOptions{Prefix: prefix, Recursive: true}
	for object := range b.core.ListObjectsIter(ctx, b.location.Bucket, options) {
		if object.Err != nil {
			return nil, fmt.Errorf("listing the keys below it: %w", s3Error(object.Err))
		}
		keys = append(keys, object.Key)
	}
	return keys, context.Cause(ctx) // a listing that is cancelled just ends
}

func (b *s3Bucket) put(ctx context.Context, key string, content payload) error {
	if err := b.create(ctx); err != nil {
		return err
	}
	upload := s3client.Upload{
		Core: b.core, Bucket: b.location.Bucket, Key: key,
		Options: minio.PutObjectOptions{
			ContentType:          contentType(key),
			ServerSideEncryption: b.encryption(key),
		},
		Do: func(request func() error) error { return b.call(ctx, request) },
	}
	if mark := b.mover.mark(b.location.Key); mark != "" {
		upload.Options.UserMetadata = map[string]string{storeapi.HeaderMark: mark}
	}
	defer b.memory.reserve(s3client.BufferFor(content.size))()
	err := content.send(func(r io.Reader) error { return upload.Stream(ctx, r, content.size) })
	if errors.Is(err, s3client.ErrTooLarge) {
		return fmt.Errorf("an archive may have %w: use `archive: none`", err)
	}
	return err
}

// create makes the bucket if the location asks for that. It checks first,
// since credentials that may write objects need not have the right to create a bucket.
func (b *s3Bucket) create(ctx context.Context) error {
	l := b.location
	b.creation.Lock()
	defer b.creation.Unlock()
	if l.CreateBucketIfNotPresent == nil || b.exists {
		return nil
	}
	b.exists, _ = b.core.BucketExists(ctx, l.Bucket)
	if b.exists {
		return nil
	}
	options := minio.MakeBucketOptions{Region: l.Region, ObjectLocking: l.CreateBucketIfNotPresent.ObjectLocking}
	err := b.call(ctx, func() error { return b.core.MakeBucket(ctx, l.Bucket, options) })
	switch code := s3Code(err); {
	case code == minio.BucketAlreadyOwnedByYou || code == minio.BucketAlreadyExists:
		err = nil
	case err == nil && b.shared != nil:
		config := sse.NewConfigurationSSES3()
		if id := l.EncryptionOptions.KMSKeyID; id != "" {
			config = sse.NewConfigurationSSEKMS(id)
		}
		err = b.call(ctx, func() error { return b.core.SetBucketEncryption(ctx, l.Bucket, config) })
	}
	if err != nil {
		return fmt.Errorf("creating the bucket: %w", err)
	}
	b.exists = true
	return nil
}

func (b *s3Bucket) inspect(ctx context.Context, key string) (objectInfo, error) {
	options := minio.GetObjectOptions{ServerSideEncryption: b.encryption(key)}
	info, err := b.core.StatObject(ctx, b.location.Bucket, key, options)
	if status := minio.ToErrorResponse(err).StatusCode; status == http.StatusForbidden || status == http.StatusBadRequest {
		// The answer to a HEAD does not say why.
		var body io.ReadCloser
		body, info, _, err = b.core.GetObject(ctx, b.location.Bucket, key, options)
		if err == nil {
			_ = body.Close()
		}
	}
	// An invalid request means that it is encrypted in another way than the location says.
	if code := s3Code(err); code == minio.NoSuchKey || code == "InvalidRequest" {
		return objectInfo{}, ErrNotFound
	}
	return objectInfo{mark: info.UserMetadata[storeapi.HeaderMark], written: info.LastModified}, s3Error(err)
}

func (b *s3Bucket) remove(ctx context.Context, key, _ string) error {
	err := b.call(ctx, func() error { return b.core.RemoveObject(ctx, b.location.Bucket, key, minio.RemoveObjectOptions{}) })
	if s3Code(err) == minio.NoSuchKey {
		return nil
	}
	return err
}

func (b *s3Bucket) call(ctx context.Context, request func() error) error {
	return b.mover.retry(ctx, func() error { return s3Error(request()) })
}
