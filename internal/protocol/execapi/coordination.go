package execapi

import (
	"errors"
	"flag"
	"time"
)

// Coordination is the part of Run that coordinates with the pod's other containers, which it refers to by name.
type Coordination struct {
	// Peers is the directory that they share, and Name this container's. All else needs both.
	Peers, Name string
	// After must all succeed before the command starts.
	After []string
	// Members, this one aside, make up a container set. The failure of any stops the command.
	Members []string
	// Serves makes the command a sidecar, which is stopped once all of these have ended.
	Serves []string
	// Outlast makes a sidecar ignore SIGTERM until the containers that it serves have ended.
	Outlast bool
	// KillCommand, if set, stops the command in place of SIGTERM.
	KillCommand []string
	// Grace is the time from the executor's own SIGTERM to its SIGKILL.
	Grace time.Duration
	// Linger delays reading the outputs until Members have ended, since they may write them.
	Linger bool
	// KeepLog leaves a copy of the command's output for the agent.
	KeepLog bool
	// Artifacts are put where the container named Reader can read them.
	Artifacts []Output
	Reader    string
}

// Output is where an output artifact is.
type Output struct {
	Path string
	// Mount, if set, is the mount path of a volume that holds Path and that the agent has too.
	Mount string
}

func (c *Coordination) appendArgs(args []string) []string {
	if c.Peers == "" {
		return args
	}
	args = append(args, "--peers="+c.Peers, "--name="+c.Name)
	args = appendEach(args, "--after=", c.After)
	args = appendEach(args, "--member=", c.Members)
	args = appendEach(args, "--serves=", c.Serves)
	args = appendEach(args, "--kill-command=", c.KillCommand)
	if c.Grace > 0 {
		args = append(args, "--grace="+c.Grace.String())
	}
	if c.Outlast {
		args = append(args, "--outlast")
	}
	if c.Linger {
		args = append(args, "--linger")
	}
	if c.KeepLog {
		args = append(args, "--keep-log")
	}
	if c.Reader != "" {
		args = append(args, "--reader="+c.Reader)
	}
	for _, output := range c.Artifacts {
		args = append(args, "--artifact="+output.Path)
		if output.Mount != "" {
			args = append(args, "--on="+output.Mount)
		}
	}
	return args
}

func (c *Coordination) addFlags(flags *flag.FlagSet) {
	flags.StringVar(&c.Peers, "peers", "", "")
	flags.StringVar(&c.Name, "name", "", "")
	listVar(flags, &c.After, "after")
	listVar(flags, &c.Members, "member")
	listVar(flags, &c.Serves, "serves")
	listVar(flags, &c.KillCommand, "kill-command")
	flags.DurationVar(&c.Grace, "grace", 0, "")
	flags.BoolVar(&c.Outlast, "outlast", false, "")
	flags.BoolVar(&c.Linger, "linger", false, "")
	flags.BoolVar(&c.KeepLog, "keep-log", false, "")
	flags.StringVar(&c.Reader, "reader", "", "")
	flags.Func("artifact", "", func(path string) error {
		c.Artifacts = append(c.Artifacts, Output{Path: path})
		return nil
	})
	flags.Func("on", "", func(mount string) error {
		if len(c.Artifacts) == 0 {
			return errors.New("it must follow --artifact")
		}
		c.Artifacts[len(c.Artifacts)-1].Mount = mount
		return nil
	})
}

func (c *Coordination) check() error {
	needed := len(c.After)+len(c.Members)+len(c.Serves)+len(c.Artifacts) > 0 || c.Outlast || c.Linger || c.KeepLog
	if (needed || c.Peers != "" || c.Name != "") && (c.Peers == "" || c.Name == "") {
		return errors.New("--peers and --name are required in a pod of several containers")
	}
	return nil
}
