package tmpl

import "fmt"

const (
	// maxBudget is 64 calls that each do all that one may.
	maxBudget = 64 * maxWork
	// parseWeight is the work of parsing a byte, and a plain tag copies copyShare bytes for the work of one.
	parseWeight, copyShare = 16, 8
)

// ErrBudget is the error of every call once its Budget is spent.
var ErrBudget = fmt.Errorf("tags, expressions and conditions together cost more than the limit of %d Gi steps", maxBudget>>30)

// A Budget bounds the work of many calls together, since a loop multiplies what one may cost.
// The zero value is a full one, and nil sets no bound.
type Budget struct{ spent float64 }

// Spent reports whether a call has failed for want of budget.
func (b *Budget) Spent() bool { return b != nil && b.spent > maxBudget }

func (b *Budget) spend(work float64) error {
	if b == nil {
		return nil
	}
	// A call that asks for more than it may have is refused before it does the work.
	if b.spent += min(work, maxWork); b.Spent() {
		return ErrBudget
	}
	return nil
}

// compileFor charges whether or not the program is cached, so that a result never depends on what ran before.
func compileFor(source string, b *Budget) (*program, error) {
	if err := b.spend(float64(parseWeight * len(source))); err != nil {
		return nil, err
	}
	return compile(source)
}
