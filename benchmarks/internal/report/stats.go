package report

import (
	"math"
	"slices"
)

// Percentile returns the nearest-rank percentile p, in (0, 100], of at least one sample.
func Percentile(samples []float64, p float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[int(math.Ceil(p*float64(len(sorted))/100))-1]
}

// summary condenses one figure over repeated trials.
type summary struct {
	median, min, max float64
	samples          int
	// atLeast is set if any sample is a lower bound, which makes the median one too.
	atLeast bool
}

// summarize returns no samples if no trial that counts has the figure.
func (r *Report) summarize(c Case, who Contestant, f Figure) summary {
	var s summary
	var values []float64
	for _, t := range r.Trials {
		if v, ok := t.Figures[f]; ok && t.Case == c && t.Contestant == who && !t.Tuning && t.Error == "" {
			values = append(values, v)
			s.atLeast = s.atLeast || slices.Contains(t.AtLeast, f)
		}
	}
	slices.Sort(values)
	if n := len(values); n > 0 {
		s.median = (values[(n-1)/2] + values[n/2]) / 2
		s.min, s.max = values[0], values[n-1]
		s.samples = n
	}
	return s
}

// value formats the median.
func (s summary) value(format func(float64) string) string {
	if s.atLeast {
		return "> " + format(s.median)
	}
	return format(s.median)
}

// ratio formats a/b, or returns "" if it says nothing.
func ratio(a, b summary) string {
	if a.samples == 0 || b.median <= 0 || a.atLeast && b.atLeast {
		return ""
	}
	text := digits(a.median/b.median) + "x"
	switch {
	case a.atLeast:
		return "> " + text
	case b.atLeast:
		return "< " + text
	}
	return text
}

// cases lists the cases in the order in which they first appear.
func (r *Report) cases() []Case {
	var cases []Case
	for i := range r.Trials {
		if c := r.Trials[i].Case; !slices.Contains(cases, c) {
			cases = append(cases, c)
		}
	}
	return cases
}

// entrants lists the contestants that took part in a case.
func (r *Report) entrants(c Case) []Contestant {
	return slices.DeleteFunc(slices.Clone(Contestants), func(who Contestant) bool {
		return !slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Case == c && t.Contestant == who })
	})
}
