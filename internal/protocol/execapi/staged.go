package execapi

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	// stagedPiece is below the 128 KiB that Linux allows one variable.
	stagedPiece = 120 << 10
	// maxStaged is above the longest text that substitution can produce.
	maxStaged = 16 << 20
	// Most scripts are short, and compressing those would only slow the controller.
	compressFilesAbove = 32 << 10
)

// Variable is an environment variable.
type Variable struct{ Name, Value string }

// StageFile returns the variables that carry the content of Init.Files[file].
func StageFile(file int, content string) []Variable {
	pieces := split(pack([]byte(content), compressFilesAbove), stagedPiece)
	variables := make([]Variable, len(pieces))
	for i, piece := range pieces {
		variables[i] = Variable{Name: stagedName(file, i), Value: piece}
	}
	return variables
}

// StagedFile returns the content that StageFile put in the environment.
func StagedFile(file int, getenv func(name string) string) ([]byte, error) {
	var packed strings.Builder
	for i := 0; ; i++ {
		piece := getenv(stagedName(file, i))
		if piece == "" {
			break
		}
		packed.WriteString(piece)
	}
	content, err := unpack(packed.String(), maxStaged)
	if err != nil {
		return nil, fmt.Errorf("content in $%s: %w", stagedName(file, 0), err)
	}
	return content, nil
}

func stagedName(file, piece int) string {
	return "TIPHYS_FILE_" + strconv.Itoa(file) + "_" + strconv.Itoa(piece)
}
