package artifact

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

// minAbbreviation is the fewest digits that git takes for the start of a hash.
const minAbbreviation = 4

func (c *checkout) switchToRevision(ctx context.Context, repository *git.Repository, storage *filesystem.Storage) error {
	if err := addLocalBranches(storage); err != nil {
		return err
	}
	revision := c.location.Revision
	commit, err := resolve(repository, storage, revision)
	if err != nil && plumbing.IsHash(revision) {
		// Most servers give out a commit that is beyond the depth, or on no branch, to whoever names it.
		fetchErr := gitError("fetching it", c.fetch(ctx, repository, revision+":refs/tiphys/revision"))
		if fetchErr != nil && !errors.Is(fetchErr, git.ErrExactSHA1NotSupported) {
			return fetchErr
		}
		commit, err = resolve(repository, storage, revision)
	}
	if errors.Is(err, errAmbiguous) {
		return err
	}
	if err != nil {
		return fmt.Errorf("it is not among what was fetched (see depth, singleBranch and fetch): %w", err)
	}
	worktree, err := repository.Worktree()
	if err != nil {
		return err
	}
	return worktree.Checkout(&git.CheckoutOptions{Hash: *commit, Force: true})
}

// addLocalBranches makes a local branch of each of the remote's, so that a step can say `git diff main...feature`.
func addLocalBranches(storage *filesystem.Storage) error {
	references, err := storage.IterReferences()
	if err != nil {
		return err
	}
	return references.ForEach(func(remote *plumbing.Reference) error {
		branch, isRemote := strings.CutPrefix(remote.Name().String(), "refs/remotes/"+git.DefaultRemoteName+"/")
		if !isRemote || remote.Type() != plumbing.HashReference || branch == "HEAD" {
			return nil
		}
		local := plumbing.NewBranchReferenceName(branch)
		if _, err := storage.Reference(local); !errors.Is(err, plumbing.ErrReferenceNotFound) {
			return err
		}
		return storage.SetReference(plumbing.NewHashReference(local, remote.Hash()))
	})
}

// resolve looks a name up in git's order: a whole hash, a reference, and last the start of a hash.
// The library would try the start of a hash first, so it is left only the ~ and ^ that follow the name.
func resolve(repository *git.Repository, storage *filesystem.Storage, revision string) (*plumbing.Hash, error) {
	name, path := revision, ""
	if i := strings.IndexAny(revision, "~^"); i >= 0 {
		name, path = revision[:i], revision[i:]
	}
	if plumbing.IsHash(name) {
		return repository.ResolveRevision(plumbing.Revision(revision))
	}
	start, err := findName(repository, storage, name)
	if err != nil {
		return nil, err
	}
	return repository.ResolveRevision(plumbing.Revision(start.String() + path))
}

func findName(repository *git.Repository, storage *filesystem.Storage, name string) (plumbing.Hash, error) {
	if name == "@" {
		name = plumbing.HEAD.String()
	}
	for _, rule := range plumbing.RefRevParseRules {
		full := plumbing.ReferenceName(fmt.Sprintf(rule, name))
		if full != plumbing.HEAD && !strings.HasPrefix(full.String(), "refs/") {
			continue // the library would read .git/config for a branch named config
		}
		if reference, err := storer.ResolveReference(storage, full); err == nil {
			return reference.Hash(), nil
		}
	}
	return findAbbreviated(repository, storage, name)
}

var errAmbiguous = errors.New("give more digits")

// findAbbreviated returns the one commit whose hash, or whose annotated tag's hash, starts with the digits.
func findAbbreviated(repository *git.Repository, storage *filesystem.Storage, digits string) (plumbing.Hash, error) {
	prefix, err := hex.DecodeString(digits[:len(digits)/2*2])
	if err != nil || len(digits) < minAbbreviation {
		return plumbing.ZeroHash, plumbing.ErrReferenceNotFound
	}
	hashes, err := storage.HashesWithPrefix(prefix)
	if err != nil {
		return plumbing.ZeroHash, err
	}
	var commits []plumbing.Hash
	for _, hash := range hashes {
		if !strings.HasPrefix(hash.String(), strings.ToLower(digits)) {
			continue
		}
		commit, err := repository.ResolveRevision(plumbing.Revision(hash.String()))
		if err == nil && !slices.Contains(commits, *commit) { // a file or a tree does not resolve
			commits = append(commits, *commit)
		}
	}
	switch len(commits) {
	case 0:
		return plumbing.ZeroHash, plumbing.ErrReferenceNotFound
	case 1:
		return commits[0], nil
	}
	return plumbing.ZeroHash, fmt.Errorf("it is no branch or tag, and the hashes of %d commits start with it: %w",
		len(commits), errAmbiguous)
}
