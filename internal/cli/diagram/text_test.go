package diagram

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestFormats(t *testing.T) {
	vertices := Live(advance(parse(t, `
templates:
- {name: main, steps: [[{name: first, template: wait}], [{name: box, template: box}]]}
- {name: box, steps: [[{name: each, template: wait, withItems: [1, 2]}]]}`), nil))
	const mermaid = `flowchart TD
  n0{{"first<br>wait<br>Running"}}
  subgraph n1 ["box"]
    direction TB
    n2[["each<br>wait<br>for 2 items<br>waits for approval"]]
  end
  n0 --> n1
  classDef Running fill:#e3efff,stroke:#2563eb,color:#1f2430
  class n0 Running
`
	if got := Mermaid(vertices); got != mermaid {
		t.Errorf("Mermaid:\n%s", got)
	}
	const dot = `
  n0 [label="first\nwait\nRunning" color="#2563eb" fillcolor="#e3efff" shape=hexagon style=filled]
  subgraph cluster_n1 {
    graph [label="box" color="#8b93a3"]
    n2 [label="each\nwait\nfor 2 items\nwaits for approval" shape=box3d style=filled]
  }
  n0 -> n2 [lhead=cluster_n1 minlen=2]
}
`
	if got := DOT(vertices); !strings.HasPrefix(got, "digraph {\n") || !strings.HasSuffix(got, dot) {
		t.Errorf("DOT:\n%s", got)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	for _, c := range []struct{ text, mermaid, dot string }{
		{`a"] --> b["`, `a#34;#93; --#62; b#91;#34;`, `a\"] --> b[\"`},
		{`<b>&lt;\N\`, `#60;b#62;#38;lt#59;#92;N#92;`, `<b>&amp;lt;\\N\\`},
		{"two\nlines\x1b[2J", `two lines#92;x1b#91;2J`, `two lines\\x1b[2J`},
		{"%%{init}%% `*a*`", `#37;#37;{init}#37;#37; #96;#42;a#42;#96;`, "%%{init}%% `*a*`"},
		{"direction LR", "direction#32;LR", "direction LR"},
		{"1. Ἀργώ", "1#46; Ἀργώ", "1. Ἀργώ"},
	} {
		vertices := []*Vertex{{Label: c.text, Kind: Step}}
		if got := Mermaid(vertices); got != "flowchart TD\n  n0(\""+c.mermaid+"\")\n" {
			t.Errorf("%q in Mermaid:\n%s", c.text, got)
		}
		if got := DOT(vertices); !strings.HasSuffix(got, "\n  n0 [label=\""+c.dot+"\"]\n}\n") {
			t.Errorf("%q in DOT:\n%s", c.text, got)
		}
	}
}

func TestALargeLoopIsFoldedToItsFailures(t *testing.T) {
	wf := advance(parse(t, `templates: [{name: main, steps: [[{name: each, template: wait, withSequence: {count: 500}}]]}]`), nil)
	text := Mermaid(Live(advance(wf, func(node *workflow.Node) workflow.Phase {
		if node.DisplayName == "each(321:321)" {
			return workflow.Failed
		}
		return workflow.Succeeded
	})))
	if !strings.Contains(text, "1 Failed, 499 Succeeded") || !strings.Contains(text, "each(321#58;321)") || strings.Count(text, "each(") != 1 {
		t.Errorf("got:\n%.2000s", text)
	}
}
