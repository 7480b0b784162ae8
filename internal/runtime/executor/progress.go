package executor

import (
	"fmt"
	"strings"
)

// printProgress prints the last line of a step's progress file, or an empty one if there is none yet.
func printProgress(path string) error {
	text := strings.TrimSpace(readMessage(path))
	_, err := fmt.Println(strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:]))
	return err
}
