package workflow

// Limits that keep one workflow from harming the others. They are well above
// real use: the size of an object in etcd is reached first.
const (
	// MaxDepth is how deeply templates may call each other.
	MaxDepth = 100
	// MaxLoopItems is the largest number of items in one loop.
	MaxLoopItems = 100_000
	// MaxNodes is the largest number of nodes in one workflow.
	MaxNodes = 200_000
	// MaxValueSize is the longest string, in bytes, that substitution may produce.
	MaxValueSize = 4 << 20
)
