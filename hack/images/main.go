// Command images packs static binaries into an image tarball. The first is the entrypoint.
//
//	go run ./hack/images -o dist/NAME.tar -tag NAME:dev [-arch ARCH] BINARY...
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"

	"github.com/tiphys-io/tiphys/hack/internal/image"
)

func main() {
	output := flag.String("o", "", "the tarball to write")
	tag := flag.String("tag", "", "the image's name and tag")
	arch := flag.String("arch", runtime.GOARCH, "the GOARCH that the binary was built for")
	flag.Parse()
	if *output == "" || *tag == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: images -o FILE -tag NAME:TAG [-arch ARCH] BINARY...")
		os.Exit(2)
	}
	if err := image.Write(*output, *tag, *arch, flag.Args()...); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}
