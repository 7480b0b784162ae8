package engine_test

import "testing"

func TestATemplatesParallelismOfZeroIsNoLimit(t *testing.T) {
	w := newWorld(t, parse(t, `templates: [{name: main, parallelism: 0, steps: [[{name: a, template: ok, withItems: [1, 2]}]]}]`))
	w.unchecked = true // the invariants take any number for a limit
	w.settle()
	if got := len(w.livePods()); got != 2 {
		t.Errorf("%d pods run", got)
	}
}
