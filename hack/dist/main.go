// Command dist builds a release into dist/VERSION, or pushes the images of one.
// It runs in the repository's root, as make dist and make push.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run() error {
	version := flag.String("version", "", "the release's version, which is also its images' tag")
	registry := flag.String("registry", "", "what comes before the images' names, such as registry.example.com/team")
	platforms := flag.String("platforms", "", "the OS/ARCH pairs to build for, separated by spaces")
	overlay := flag.String("overlay", "manifests/base", "the kustomization that becomes install.yaml")
	goCommand := flag.String("go", "go", "the go command")
	buildFlags := flag.String("buildflags", "-trimpath", "flags for go build")
	push := flag.Bool("push", false, "build nothing, and push the images that were built")
	flag.Parse()
	r, err := newRelease(".", *version, *registry)
	if err != nil {
		return err
	}
	if *push {
		return r.push(os.Stdout)
	}
	targets, err := parsePlatforms(*platforms)
	if err != nil {
		return err
	}
	if err := r.build(targets, *overlay, compiler(*goCommand, strings.Fields(*buildFlags), r.version, r.registry)); err != nil {
		return err
	}
	fmt.Println("The release is in", r.dir)
	return nil
}
