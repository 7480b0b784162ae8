package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const chartDir = "manifests/helm/tiphys"

// semanticVersion is what a chart's version must be.
var semanticVersion = regexp.MustCompile(`^v?((0|[1-9]\d*)\.){2}(0|[1-9]\d*)(-[A-Za-z][A-Za-z\d-]*(\.(0|[1-9]\d*))*)?$`)

func (r *release) chartVersion() string {
	if semanticVersion.MatchString(r.version) {
		return strings.TrimPrefix(r.version, "v")
	}
	return "0.0.0+" + strings.NewReplacer("_", "-", ".", "-").Replace(r.version)
}

// stamp gives a file of manifests/ the release's images and, if it is Chart.yaml, its version.
func (r *release) stamp(content []byte) []byte {
	return bytes.Replace(r.nameImages(content), []byte("\nversion: 0.0.0-dev\nappVersion: dev\n"),
		[]byte("\nversion: "+r.chartVersion()+"\nappVersion: \""+r.version+"\"\n"), 1)
}

// writeChart does what helm package does, so that a release needs only Go.
func (r *release) writeChart(dir string) error {
	return pack(filepath.Join(dir, "tiphys-chart_"+r.version+".tgz"), "tiphys", func(a archive) error {
		return a.addTree(os.DirFS(filepath.Join(r.root, chartDir)), ".", r.stamp)
	})
}
