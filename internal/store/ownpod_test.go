package store

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/store/provider"
)

func TestOwnPodTellsWhichClaimAndSecretsAreTheStores(t *testing.T) {
	var spec corev1.PodSpec
	err := yaml.UnmarshalStrict([]byte(`
containers:
- name: controller
  volumeMounts: [{name: data, mountPath: /data}, {name: logs, mountPath: /data-logs}, {name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
  envFrom: [{secretRef: {name: bucket}}]
  env:
  - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: keys, key: k}}}
  - {name: HTTPS_PROXY, valueFrom: {secretKeyRef: {name: proxy, key: k}}}
volumes:
- {name: data, persistentVolumeClaim: {claimName: renamed}}
- {name: logs, persistentVolumeClaim: {claimName: logs}}
- {name: tls, projected: {sources: [{secret: {name: certificate}}]}}
- {name: ca, secret: {secretName: shared}}`), &spec)
	if err != nil {
		t.Fatal(err)
	}
	for want, options := range map[string]Options{
		"[renamed] [certificate]": {Dir: "/data/store", TLSDir: "/tls/"},
		"[] [bucket keys]":        {S3: provider.S3{URL: "https://s3.example/bucket"}},
	} {
		if got := fmt.Sprint(usedBy(&spec, options)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
