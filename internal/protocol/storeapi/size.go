package storeapi

import "fmt"

// FormatSize writes a number of bytes for people.
func FormatSize(size int64) string {
	if size < 1024 {
		return fmt.Sprintf("%d B", size)
	}
	value := float64(size) / 1024
	units := "KMGTPE"
	for ; value >= 1024; value /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, units[0])
}
