package unittest

import (
	"encoding/xml"
	"fmt"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

// The format has no standard. These are the elements that Jenkins, GitLab and GitHub's actions read.
type (
	junitReport struct {
		XMLName xml.Name `xml:"testsuites"`
		junitTotals
		Suites []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name string `xml:"name,attr"`
		junitTotals
		Cases []junitCase `xml:"testcase"`
	}
	junitTotals struct {
		Tests    int    `xml:"tests,attr"`
		Failures int    `xml:"failures,attr"`
		Errors   int    `xml:"errors,attr"`
		Time     string `xml:"time,attr"`
	}
	junitCase struct {
		Name    string      `xml:"name,attr"`
		Class   string      `xml:"classname,attr"`
		File    string      `xml:"file,attr"`
		Line    int         `xml:"line,attr,omitempty"`
		Time    string      `xml:"time,attr"`
		Failure *junitFault `xml:"failure"`
		Error   *junitFault `xml:"error"`
	}
	junitFault struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

// JUnit returns results as JUnit XML, with a suite for each file. A file's own problems are one more case, named after it.
func JUnit(files []*FileResult) ([]byte, error) {
	report := junitReport{junitTotals: totalsOf(files...)}
	for _, file := range files {
		path := display.Clean(file.Path)
		suite := junitSuite{Name: path, junitTotals: totalsOf(file)}
		for _, c := range file.Cases {
			suite.Cases = append(suite.Cases, junitCaseOf(path, c))
		}
		if file.Problems != nil {
			suite.Cases = append(suite.Cases, junitCaseOf(path, &Result{Name: file.Path, Problems: file.Problems}))
		}
		if suite.Cases != nil {
			report.Suites = append(report.Suites, suite)
		}
	}
	data, err := xml.MarshalIndent(report, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, data), err
}

func junitCaseOf(path string, r *Result) junitCase {
	c := junitCase{Name: display.Clean(r.Name), Class: path, File: path, Line: r.Line, Time: seconds(r.Elapsed)}
	if r.Passed() {
		return c
	}
	text := strings.Join(r.details(display.Style{}, false), "\n")
	if r.Failures == nil {
		c.Error = &junitFault{display.Clean(r.Problems[0].Text()), text}
		return c
	}
	first := r.Failures[0]
	c.Failure = &junitFault{display.Clean(fmt.Sprintf("%s: expected: %s; happened: %s", first.Subject, first.Expected, first.Happened)), text}
	return c
}

func totalsOf(files ...*FileResult) junitTotals {
	var elapsed time.Duration
	for _, file := range files {
		for _, c := range file.Cases {
			elapsed += c.Elapsed
		}
	}
	t := Count(files)
	return junitTotals{Tests: t.Passed + t.Failed + t.Broken, Failures: t.Failed, Errors: t.Broken, Time: seconds(elapsed)}
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
