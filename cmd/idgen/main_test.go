package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// command runs a command line, in which single quotes keep words together.
func command(store, line string) (code int, stdout, stderr string) {
	var args []string
	for i, part := range strings.Split(line, "'") {
		if i%2 == 1 {
			args = append(args, part)
		} else {
			args = append(args, strings.Fields(part)...)
		}
	}
	var out, errs strings.Builder
	code = run(args, store, &out, &errs)
	return code, out.String(), errs.String()
}

func succeed(t *testing.T, store, line string) string {
	t.Helper()
	code, stdout, stderr := command(store, line)
	require.Empty(t, stderr, line)
	require.Equal(t, exitOK, code, line)
	return stdout
}

func asJSON[T any](t *testing.T, store, line string) (result T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(succeed(t, store, line+" -json")), &result))
	return result
}

func TestHelp(t *testing.T) {
	t.Parallel()
	require.Equal(t, help, succeed(t, "", "help"))
	require.Equal(t, help, succeed(t, "", "--help"))
	require.Contains(t, succeed(t, "", "decode -h"), "-layout")
}

func TestMistakesInArguments(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, testenv.SQLite)
	db := d.Open(t)
	for line, message := range map[string]string{
		"":                                      "Usage:",
		"stats":                                 `unknown command "stats"`,
		"status now":                            "usage: idgen status [flags]",
		"status -jsn":                           "not defined: -jsn",
		"status -table 'a;b'":                   "the table name",
		"status -workers-table 'a;b'":           "the table name",
		"status -timeout 0":                     "not positive",
		"raise segment order":                   "usage: idgen raise [flags] STRATEGY PREFIX FLOOR",
		"status -limit 0":                       "not between 1 and",
		"status -after order":                   "not a cursor",
		"status -after gapless2:order":          "not a cursor",
		"status -after gapless1:%":              "not a cursor",
		"status -prefix prefix=order":           "is not a prefix",
		"status -gapless-table 'a;b'":           "the table name",
		"raise ticket order 5 -scope 7":         "only segment and gapless",
		"raise gapless order 5 -period 27":      "is not like",
		"raise gapless,prefix=order 5 -scope 7": "cannot be combined",
		"raise gapless,prefix=order,step=1 5":   "not a name that status prints",
		"raise redis,prefix=order 5":            "only mode=counter",
		"raise segment order 1e6":               "not a whole number",
		"raise segment order -- -1":             "not between 0 and",
		"raise segment prefix=order 5":          "is not a prefix",
		"raise redis order 5":                   "use segment, ticket, gapless",
		"ddl oracle":                            "unknown database",
		"ddl mysql -table 'a;b'":                "the table name",
		"decode guid 1":                         "unknown kind of key",
		"decode redis 0":                        "not a redis key",
		"decode redis 9223372036854775808":      "fits an int64",
		"decode redis 1 -zone Mars":             "unknown time zone",
		"decode snowflake 1 -epoch yesterday":   "-epoch",
		"decode snowflake 1 -layout instagram":  "use twitter",
		"decode snowflake 1 -layout 'time:50x1ms worker:10 sequence:12'": "at most 63",
		"decode snowflake 9007199254740992 -layout javascript":           "of 53 bits",
		"decode uuid 1":                                 "invalid UUID",
		"decode ulid 81ARZ3NDEKTSV4RRFFQ69G5FAV":        "overflow",
		"decode typeid User_01h455vb4pex5vsknk084sn02q": "is not like",
		"decode typeid user_01h455vb4pex5vsknk084sn02u": "bad data",
	} {
		code, stdout, stderr := command(urlOf(d), line)
		require.Contains(t, stderr, message, line)
		require.Equal(t, exitUsage, code, line)
		require.Empty(t, stdout, line)
	}
	require.False(t, db.Migrator().HasTable("idgen_segments"))
}

// The URLs are only parsed: the function that would use them is the test's own.
func TestMistakesInTheStoreNeverShowThePassword(t *testing.T) {
	t.Parallel()
	addr, missing := fmt.Sprint("127.0.0.1:", testenv.FreePort()), filepath.Join(t.TempDir(), "missing.db")
	for urls, message := range map[string]string{
		" ":                                 "IDGEN_STORE is not set",
		"redis://":                          "names no host",
		"redis://:hunter2@:1":               "names no host",
		"mysql://app:hunter2@/shop":         "names no host",
		"postgres:///shop?password=hunter2": "names no host",
		"app:hunter2@tcp(ADDR)/shop":        "names no host",
		"oracle://app:hunter2@ADDR":         "does not start with",
		"mysql://app:hunter2%@ADDR/shop":    "malformed",
		"mysql://app:hunter2@ADDR/shop?timeout=hunter2":           "malformed",
		"postgres://app@ADDR/shop?password=hunter2&sslmode=x":     "malformed",
		"redis://ADDR/hunter2":                                    "malformed",
		"redis+ring://:hunter2@ADDR":                              "malformed",
		"redis+sentinel://ADDR?master_name=m&route_randomly=true": "malformed",
		"redis://:hunter2@ADDR mysql://app:hunter2@ADDR/shop":     "both SQL and Redis",
		"redis://:hunter2@ADDR sqlite:" + missing:                 "URL 2 in IDGEN_STORE",
	} {
		err := (&store{timeout: time.Second}).use(strings.ReplaceAll(urls, "ADDR", addr), func(context.Context) error { return nil })
		require.ErrorAs(t, err, new(usageError), urls)
		require.ErrorContains(t, err, message, urls)
		require.NotContains(t, err.Error(), "hunter2")
	}
	require.NoFileExists(t, missing)
}
