// Idgen is the operator's command: it lists and raises counters, takes keys apart, and prints the
// definitions of idgen's tables. Run "idgen help" for its use.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
)

const help = `Usage:
  idgen status                                        list a page of counters, and leased workers; changes nothing
  idgen raise STRATEGY PREFIX FLOOR                   keep later keys above FLOOR; never lowers a counter
  idgen raise SEQUENCE FLOOR                          the same, for a name that status prints
  idgen decode redis|snowflake|uuid|ulid|typeid KEY   take a key apart
  idgen ddl mysql|postgres|sqlite                     print the statements that create idgen's tables

STRATEGY is segment, ticket, redis or gapless. -scope, -schema and -period select one counter of a prefix.
Each command takes -json, and lists its other flags with -h.

status and raise connect to the URL in IDGEN_STORE. Separate several primaries with spaces, in the
order that the application has them. Percent-encode special characters in a password.
  mysql://user:password@host:3306/database
  postgres://user:password@host:5432/database
  sqlite:path/to/file
  redis://user:password@host:6379/0                   rediss:// for TLS, also in the next two
  redis+cluster://user:password@host:6379?addr=host2:6379
  redis+sentinel://host:26379?master_name=main&password=password

Exit status: 0 on success, 1 if a store failed or lacks the counter, 2 if the arguments or IDGEN_STORE are wrong.
`

const (
	exitOK = iota
	exitFailed
	exitUsage
)

// A usageError is a mistake in the arguments or the environment.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// An invocation is one run of a command.
type invocation struct {
	flags *flag.FlagSet
	args  []string
	store string // IDGEN_STORE
	json  bool
	out   io.Writer
}

var commands = map[string]func(*invocation) error{"status": status, "raise": raise, "decode": decode, "ddl": ddl}

func main() { os.Exit(run(os.Args[1:], os.Getenv("IDGEN_STORE"), os.Stdout, os.Stderr)) }

func run(args []string, store string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		_, _ = io.WriteString(stderr, help)
		return exitUsage
	}
	in := &invocation{flags: flag.NewFlagSet(args[0], flag.ContinueOnError), args: args[1:], store: store, out: stdout}
	in.flags.SetOutput(io.Discard)
	in.flags.BoolVar(&in.json, "json", false, "print JSON")

	err := usagef("unknown command %q (use status, raise, decode, ddl or help)", args[0])
	if command := commands[args[0]]; command != nil {
		err = command(in)
	} else if name := strings.TrimLeft(args[0], "-"); name == "help" || name == "h" {
		_, err = io.WriteString(stdout, help)
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, flag.ErrHelp):
		_, _ = fmt.Fprintf(stdout, "%s\nFlags of %s:\n", help, args[0])
		in.flags.SetOutput(stdout)
		in.flags.PrintDefaults()
		return exitOK
	}
	_, _ = fmt.Fprintln(stderr, "idgen:", strings.TrimPrefix(err.Error(), "idgen: "))
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailed
}

// parse reads the flags, wherever they stand, and returns the other arguments. names describes those.
func (in *invocation) parse(names ...string) ([]string, error) {
	operands, err := in.parseFlags()
	if err == nil && len(operands) != len(names) {
		err = usagef("usage: idgen %s", strings.Join(append([]string{in.flags.Name(), "[flags]"}, names...), " "))
	}
	return operands, err
}

func (in *invocation) parseFlags() (operands []string, _ error) {
	for args := in.args; ; args = in.flags.Args()[1:] {
		if err := in.flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, usageError{err}
		}
		if in.flags.NArg() == 0 {
			return operands, nil
		}
		operands = append(operands, in.flags.Arg(0))
	}
}

// print writes a result as JSON, or else its lines, in which tabs separate columns.
func (in *invocation) print(result any, lines []string) error {
	if in.json {
		encoder := json.NewEncoder(in.out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	table := tabwriter.NewWriter(in.out, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(lines, "\n"))
	return errors.Join(err, table.Flush())
}
