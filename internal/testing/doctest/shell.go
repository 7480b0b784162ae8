package doctest

import (
	"io"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// A Command is one program's part of a shell line. Its Text is the words, joined.
type Command struct {
	Snippet
	// Words are expanded. A variable stands for its name, and a nested command for OUTPUT.
	Words []string
	// Stdin is the file that is redirected to it, if any.
	Stdin string
}

// Commands returns those of the sh blocks, and those after a "$ " prompt in the console blocks.
func (m *Manual) Commands(t testing.TB) []Command {
	t.Helper()
	var all []Command
	for _, block := range m.Blocks {
		switch block.Language {
		case "console":
			block.Text = typed(block.Text)
		case "sh", "bash", "shell":
		default:
			continue
		}
		commands, err := block.Commands()
		if err != nil {
			t.Errorf("%s: the block is not valid shell: %v", block.Place(), err)
		}
		all = append(all, commands...)
	}
	return all
}

// typed blanks a transcript's output, and so keeps its line numbers.
func typed(transcript string) string {
	lines := strings.Split(transcript, "\n")
	for i, line := range lines {
		if command, prompted := strings.CutPrefix(line, "$ "); prompted {
			lines[i] = command
		} else if i == 0 || !strings.HasSuffix(lines[i-1], `\`) {
			lines[i] = ""
		}
	}
	return strings.Join(lines, "\n")
}

// Commands parses the snippet as a script, and runs nothing.
func (s Snippet) Commands() ([]Command, error) {
	script, err := syntax.NewParser().Parse(strings.NewReader(s.Text), "")
	if err != nil {
		return nil, err
	}
	config := &expand.Config{
		Env: expand.FuncEnviron(func(name string) string {
			if name == "IFS" {
				return ""
			}
			return strings.ToUpper(name)
		}),
		CmdSubst: func(out io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(out, "OUTPUT")
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "OUTPUT", nil },
	}
	var commands []Command
	for node := range syntax.Preorder(script) {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			continue
		}
		call, ok := statement.Cmd.(*syntax.CallExpr)
		if !ok {
			continue
		}
		c := Command{Snippet: s}
		if c.Words, err = expand.Fields(config, call.Args...); err != nil {
			return nil, err
		}
		c.Line, c.Text = s.Line+int(call.Pos().Line())-1, strings.Join(c.Words, " ")
		for _, redirect := range statement.Redirs {
			if redirect.Op == syntax.RdrIn {
				c.Stdin = redirect.Word.Lit()
			}
		}
		if len(c.Words) > 0 {
			commands = append(commands, c)
		}
	}
	return commands, nil
}
