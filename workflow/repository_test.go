package workflow

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func TestKeysAreCompletedFromTheRepositoryAndRecordedWithoutIt(t *testing.T) {
	const (
		gcs   = "bucket: b, serviceAccountKeySecret: {name: s, key: k}"
		azure = "endpoint: 'https://localhost', container: c, useSDKCreds: true"
	)
	for _, c := range []struct{ repository, format, written, whole, recorded string }{
		{"gcs: {" + gcs + ", keyFormat: f}", "f", "s3: {key: k}", "gcs: {" + gcs + ", key: k}", "gcs: {key: k}"},
		{"azure: {" + azure + ", blobNameFormat: f}", "f", "gcs: {key: k}", "azure: {" + azure + ", blob: k}", "azure: {blob: k}"},
		{"s3: {insecure: true}, gcs: {" + gcs + "}", defaultKeyFormat, "azure: {container: c, blob: k}", "gcs: {" + gcs + ", key: k}", "gcs: {key: k}"},
		{"gcs: {" + gcs + "}", defaultKeyFormat, "gcs: {bucket: other, key: k}", "gcs: {bucket: other, key: k}", "gcs: {bucket: other, key: k}"},
	} {
		var repository Repository
		var written, whole, recorded ArtifactLocation
		for into, text := range map[any]string{&repository: c.repository, &written: c.written, &whole: c.whole, &recorded: c.recorded} {
			if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), into); err != nil {
				t.Fatal(err)
			}
		}
		got, err := written.In(&repository)
		diff := cmp.Diff(whole, got) + cmp.Diff(recorded, got.RelativeTo(&repository)) + cmp.Diff(c.format, repository.KeyFormat())
		if err != nil || diff != "" {
			t.Errorf("%s in %s: %v\n%s", c.written, c.repository, err, diff)
		}
	}
}
