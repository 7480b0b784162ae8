package reconcile

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestQueuedWorkflowIsKeptAsItsJSONAlone(t *testing.T) {
	for phase, wantDecoded := range map[workflow.Phase]bool{workflow.Pending: false, workflow.Running: true} {
		written := &stored.Object{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: "7"},
			Spec:       fmt.Appendf(nil, `{"entrypoint":%q}`, strings.Repeat("x", 2*keepDecodedAbove)),
			Status:     fmt.Appendf(nil, `{"phase":%q}`, phase),
		}
		cached := *written
		m := &memory{latest: written}
		m.keep(stored.Decode(m.current(&cached)))
		if decoded := m.decoded != nil; decoded != wantDecoded || m.latest != nil {
			t.Errorf("%s: it is kept decoded (%t), or twice (%t)", phase, decoded, m.latest != nil)
		}
	}
}
