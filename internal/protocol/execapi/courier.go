package execapi

import "errors"

// Courier is the command line of "tiphys-exec carry". Its container prints a report that is too
// large for a termination message. Nothing else writes to that log, so it is never rotated.
type Courier struct {
	// Peers is the directory that the pod's containers share, and Name this container's name.
	Peers, Name string
	// From is the container whose report it carries.
	From string
	// Dismiss tells the running courier to exit, because the report is no longer needed.
	Dismiss bool
}

// Args returns the executor's arguments, from "carry" on.
func (c *Courier) Args() []string {
	if c.Dismiss {
		return []string{"carry", "--peers=" + c.Peers, "--dismiss"}
	}
	return []string{"carry", "--peers=" + c.Peers, "--name=" + c.Name, "--from=" + c.From}
}

// ParseCourier parses the arguments that follow "carry".
func ParseCourier(args []string) (*Courier, error) {
	c := &Courier{}
	flags := newFlags()
	flags.StringVar(&c.Peers, "peers", "", "")
	flags.StringVar(&c.Name, "name", "", "")
	flags.StringVar(&c.From, "from", "", "")
	flags.BoolVar(&c.Dismiss, "dismiss", false, "")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if c.Peers == "" || !c.Dismiss && (c.Name == "" || c.From == "") {
		return nil, errors.New("--peers is required, and either --dismiss or both --name and --from")
	}
	return c, nil
}
