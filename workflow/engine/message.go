package engine

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// maxMessage keeps a message that quotes a user's value from swelling the status.
const maxMessage = 2048

func clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "…"
}

// inWords gives the two largest units of a duration, as in "1 minute 30 seconds".
func inWords(d time.Duration) string {
	units := []struct {
		name string
		size time.Duration
	}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}}
	var words []string
	for _, unit := range units {
		n := d / unit.size
		d %= unit.size
		if n == 1 {
			words = append(words, "1 "+unit.name)
		} else if n > 1 {
			words = append(words, fmt.Sprintf("%d %ss", n, unit.name))
		}
	}
	return cmp.Or(strings.Join(words[:min(len(words), 2)], " "), "0 seconds")
}

func firstOf(messages []string) string {
	switch len(messages) {
	case 0:
		return ""
	case 1:
		return messages[0]
	}
	return fmt.Sprintf("%s (and %d more)", messages[0], len(messages)-1)
}
