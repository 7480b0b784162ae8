package tmpl

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

var layouts = map[string]string{
	"a": "Mon", "A": "Monday", "b": "Jan", "B": "January", "c": time.ANSIC, "d": "02",
	"H": "15", "I": "03", "j": "002", "L": ".000", "m": "01", "M": "04", "p": "PM", "S": "05",
	"x": "01/02/06", "X": time.TimeOnly, "y": "06", "Y": "2006", "z": "-0700", "Z": "MST",
	"RFC3339": time.RFC3339,
}

// Strftime formats t for workflow.creationTimestamp.<letter>, where letter is a strftime
// directive without its "%", or "RFC3339". It reports whether it knows the letter.
func Strftime(letter string, t time.Time) (string, bool) {
	switch letter {
	case "s":
		return strconv.FormatInt(t.Unix(), 10), true
	case "f":
		return fmt.Sprintf("%06d", t.Nanosecond()/1000), true
	case "w":
		return strconv.Itoa(int(t.Weekday())), true
	case "U":
		return fmt.Sprintf("%02d", (t.YearDay()+6-int(t.Weekday()))/7), true
	case "W":
		return fmt.Sprintf("%02d", (t.YearDay()+6-(int(t.Weekday())+6)%7)/7), true
	}
	layout, ok := layouts[letter]
	return t.Format(layout), ok
}

// ErrNegative is in the error for a duration that is well formed, but below zero.
var ErrNegative = errors.New("it is negative")

// Duration reads a number of seconds, or Go's syntax such as "1h30m".
func Duration(text string) (time.Duration, error) {
	withUnit := strings.TrimSpace(text)
	if strings.Trim(withUnit, "+-.0123456789") == "" {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil {
		return 0, fmt.Errorf(`invalid duration %s: want a number of seconds, or units as in "90s" and "1h30m"`, excerpt(text))
	}
	if d < 0 {
		return 0, fmt.Errorf("invalid duration %s: %w", excerpt(text), ErrNegative)
	}
	return d, nil
}

// Seconds converts a user's number, capped at a century so that it cannot overflow.
func Seconds(n int64) time.Duration { return time.Duration(min(n, 100*365*24*3600)) * time.Second }
