package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

func TestKlogGoesThroughLogrusAtItsLevel(t *testing.T) {
	var output bytes.Buffer
	logrus.SetOutput(&output)
	t.Cleanup(func() { logrus.SetOutput(os.Stderr) })
	if err := Configure("warn", "json"); err != nil {
		t.Fatal(err)
	}
	klog.InfoS("below the level")
	klog.Background().WithName("reflector").WithValues("type", "pods").Error(errors.New("refused"), "Failed to watch", "tries", 3)

	var line struct{ Level, Msg, Error, Logger, Type, Tries string }
	if err := json.Unmarshal(output.Bytes(), &line); err != nil {
		t.Fatalf("want one JSON line, got %q: %v", output.String(), err)
	}
	if line.Level != "error" || line.Msg != "Failed to watch" || line.Error != "refused" || line.Logger != "reflector" || line.Type != "pods" || line.Tries != "3" {
		t.Errorf("got %+v", line)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, err := range map[string]error{`log level "loud"`: Configure("loud", "text"), `log format "xml"`: Configure("info", "xml")} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
