package idgen_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func pages(t *testing.T) []string {
	paths, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	return append(paths, "README.md", "CONTRIBUTING.md", "CHANGELOG.md")
}

// blocks returns the code blocks of a page that have exactly this label.
func blocks(t *testing.T, path, label string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+label+"\n(.*?)```").FindAllStringSubmatch(read(t, path), -1) {
		found = append(found, match[1])
	}
	return found
}

// Each snippet becomes the body of a function that sees the names in testdata/snippets.
func TestSnippetsCompile(t *testing.T) {
	t.Parallel()
	source := read(t, "testdata/snippets/scope.go")
	for _, page := range pages(t) {
		for _, snippet := range blocks(t, page, "go") {
			if strings.HasPrefix(snippet, "package ") {
				continue
			}
			function := "\nfunc _() error {\n" + snippet
			file, err := parser.ParseFile(token.NewFileSet(), page, "package p"+function+"}", parser.SkipObjectResolution)
			require.NoError(t, err)
			ast.Inspect(file, func(node ast.Node) bool {
				if body, ok := node.(*ast.BlockStmt); ok {
					function += uses(body)
					return false
				}
				return true
			})
			source += function + "return nil\n}\n"
		}
	}
	require.Greater(t, strings.Count(source, "func _() error"), 8)
	path := filepath.Join(t.TempDir(), "snippets.go")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	output, err := exec.Command("go", "build", path).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// slowSQL matches the warning that GORM prints on a busy machine.
var slowSQL = regexp.MustCompile(`\r\n.*SLOW SQL.*\n.*\n`)

// A whole program prints what its page shows. A whole test passes.
func TestProgramsRun(t *testing.T) {
	t.Parallel()
	var ran int
	for _, page := range pages(t) {
		for _, program := range blocks(t, page, "go") {
			if !strings.HasPrefix(program, "package ") {
				continue
			}
			verb, file := "test", "example_test.go"
			if ran++; strings.HasPrefix(program, "package main") {
				verb, file = "run", "main.go"
			}
			path := filepath.Join(t.TempDir(), file)
			require.NoError(t, os.WriteFile(path, []byte(program), 0o600))
			output, err := exec.Command("go", verb, path).CombinedOutput()
			if require.NoError(t, err, "%s: %s", page, output); verb == "run" {
				require.Equal(t, blocks(t, page, "text output"), []string{slowSQL.ReplaceAllString(string(output), "")}, page)
			}
		}
	}
	require.Equal(t, 6, ran)
}

// uses returns statements that use each variable that body declares.
func uses(body *ast.BlockStmt) (statements string) {
	for _, statement := range body.List {
		if assign, ok := statement.(*ast.AssignStmt); ok && assign.Tok == token.DEFINE {
			for _, name := range assign.Lhs {
				statements += fmt.Sprintln("_ =", name)
			}
		}
	}
	return statements
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if text := strings.ReplaceAll(strings.ToLower(read(t, target)), " ", "-"); link[2] != "" {
				require.True(t, strings.Contains(text, "#-"+link[2]+"\n"), "%s: %s", page, link[0])
			}
		}
	}
}

func drawFrom(t *testing.T, p *idgen.Plugin, tags ...string) {
	for _, tag := range tags {
		seq, err := p.Sequence(tag)
		require.NoError(t, err)
		require.NoError(t, p.Ready(t.Context()), tag)
		for _, n := range []int{1, 1, 5000} {
			require.NoError(t, seq.NextN(t.Context(), make([]int64, n)), tag)
		}
	}
}

func TestDocumentedTablesAndGrantsSuffice(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			d := testenv.NewDatabase(t, kind)
			admin, script := d.Open(t), blocks(t, "docs/stored-data.md", "sql mysql")[0]
			if kind != testenv.SQLite {
				d.User = "app"
				script += "CREATE USER app;" + blocks(t, "docs/stored-data.md", "sql grants")[0]
			}
			for statement := range strings.SplitSeq(strings.TrimSuffix(script, ";\n"), ";") {
				if kind == testenv.SQLite || kind == testenv.Postgres {
					if statement, _, _ = strings.Cut(statement, "ENGINE"); strings.Contains(statement, "ticket") {
						continue
					}
				}
				require.NoError(t, admin.Exec(statement).Error, statement)
			}
			db := d.Open(t)
			p := newPlugin(t, idgen.Config{}, segment.New(db), ticket.New(db), snowflake.New(db), gapless.New(db))
			drawFrom(t, p, "segment", "ticket,prefix=order", "snowflake")
			type Receipt struct {
				Number int64 `idgen:"gapless"`
			}
			require.NoError(t, errors.Join(admin.AutoMigrate(&Receipt{}), db.Use(p)))
			if kind != testenv.SQLite {
				require.NoError(t, admin.Exec("GRANT SELECT, INSERT ON receipts TO app").Error)
			}
			require.NoError(t, db.Create(make([]Receipt, 2)).Error)
			if kind != testenv.SQLite {
				require.Error(t, db.Exec("CREATE TABLE no_rights (n INT)").Error)
			}
		})
	}
}

func TestDocumentedACLSuffices(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	acl := strings.Fields(blocks(t, "docs/stored-data.md", "text acl")[0])
	require.NoError(t, server.Client.ACLSetUser(t.Context(), acl[2], acl[3:]...).Err())
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret", DB: 3})
	t.Cleanup(func() { _ = rdb.Close() })
	s := redisid.New(rdb)
	drawFrom(t, newPlugin(t, idgen.Config{}, s), "redis", "redis,mode=counter", "redis,mode=incr")
	n, err := s.CountYear(t.Context(), "default", time.Now().UTC().Year())
	require.NoError(t, err)
	require.EqualValues(t, 3*5002, n)

	server.Do("ACL", "SETUSER", "app", "-info")
	seq, err := newPlugin(t, idgen.Config{}, redisid.New(rdb)).Sequence("redis,mode=counter")
	require.NoError(t, err)
	_, err = seq.Next(t.Context())
	require.ErrorIs(t, err, idgen.ErrUnavailable, "a counter that cannot notice a failover gives no keys")
}

func TestProgramLinksOnlyWhatItUses(t *testing.T) {
	t.Parallel()
	modules := func(args ...string) []string {
		output, err := exec.Command("go", append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return strings.Fields(string(output))
	}
	allowed := append(modules("gorm.io/gorm"), "github.com/gorm-idgen/idgen", "github.com/google/uuid", "github.com/oklog/ulid/v2")
	require.Subset(t, allowed, modules("./testdata/segmentonly"))
	require.Subset(t, allowed, modules("./strategies/ticket", "./strategies/snowflake", "./strategies/gapless", "./idgentest"))
	require.Subset(t, append(allowed, modules("github.com/redis/go-redis/v9")...), modules("./strategies/redisid"))
}

func TestContractAndRedisDoNotImportGORM(t *testing.T) {
	t.Parallel()
	output, err := exec.Command("go", "list", "-deps", "./strategies", "./internal/allocator", "./strategies/redisid").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NotContains(t, string(output), "gorm.io")
}
