package tmpl

import (
	"testing"
	"time"
)

func TestStrftime(t *testing.T) {
	sunday := time.Date(2024, 2, 4, 15, 5, 6, 0, time.UTC)
	for letter, want := range map[string]string{
		"Y": "2024", "m": "02", "d": "04", "I": "03", "a": "Sun", "j": "035", "w": "0", "U": "05", "W": "05",
		"s": "1707059106", "RFC3339": "2024-02-04T15:05:06Z", "Q": "", "": "",
	} {
		if got, ok := Strftime(letter, sunday); got != want || ok != (want != "") {
			t.Errorf("Strftime(%q) = %q, %v; want %q", letter, got, ok, want)
		}
	}
}

func TestBareDurationIsSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "20": 20 * time.Second, " 1.5\n": 1500 * time.Millisecond, "1h30m": 90 * time.Minute} {
		if got, err := Duration(text); got != want || err != nil {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"-1": "negative", "-2m": "negative", "": "want a number", "1d": "want a number", "99999999999": "invalid duration"} {
		_, err := Duration(text)
		wantError(t, text, err, want)
	}
}
