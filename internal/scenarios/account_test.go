package scenarios_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// An account is a user of the fixture's database that owns none of the test's tables.
type account struct {
	fixture
	login testenv.Database
	log   *logBuffer
}

type logBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *logBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *logBuffer) countMatches(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.buffer.String(), text)
}

// createAccount returns an account that may use idgen's own tables.
func (f fixture) createAccount() account {
	a := account{f, f.database, new(logBuffer)}
	a.login.User = "app_" + f.database.Name
	f.execSQL("CREATE USER " + a.login.User)
	if f.database.Kind == testenv.Postgres {
		a.execAsAdmin("GRANT CREATE ON SCHEMA public TO app")
	} else {
		a.execAsAdmin("GRANT ALL ON idgen_segments TO app", "GRANT ALL ON idgen_counters TO app")
	}
	return a
}

var accountName = regexp.MustCompile(`TO app\b`)

// execAsAdmin runs statements in which "TO app" stands for the account.
func (a account) execAsAdmin(statements ...string) {
	a.Helper()
	for _, statement := range statements {
		a.execSQL(accountName.ReplaceAllString(statement, "TO "+a.login.User))
	}
}

// execRecipe runs an SQL block of the manual. replacements are pairs of old and new text.
func (a account) execRecipe(label string, replacements ...string) {
	a.Helper()
	page, err := os.ReadFile("../../docs/deployments.md")
	require.NoError(a, err)
	block := regexp.MustCompile("(?s)```sql " + label + "\r?\n(.*?);\\s*```").FindSubmatch(page)
	require.NotNil(a, block, label)
	a.execAsAdmin(strings.Split(strings.NewReplacer(replacements...).Replace(string(block[1])), ";")...)
}

func (a account) newOptions() processOptions {
	return processOptions{handles: []*gorm.DB{a.login.Open(a.T)}, config: idgen.Config{Logger: slog.New(slog.NewTextHandler(a.log, nil))}}
}

func (a account) startAsAccount() process { return a.startProcess(a.newOptions()) }

// runOnPostgres runs scenario with a direct connection and behind PgBouncer.
func runOnPostgres(t *testing.T, counters []counterKind, scenario func(account)) {
	t.Parallel()
	for _, isPooled := range []bool{false, true} {
		t.Run(fmt.Sprint("pooled=", isPooled), func(t *testing.T) {
			runMatrix(t, postgresOnly, counters, func(f fixture) {
				a := f.createAccount()
				if isPooled {
					a.login = testenv.StartPgBouncer(f.T, a.login, 4)
				}
				scenario(a)
			})
		})
	}
}

// createAfter creates value in a transaction that starts with the statement setting.
func (p process) createAfter(setting string, value any) error {
	return p.db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Exec(setting).Error; err != nil {
			return err
		}
		return tx.Create(value).Error
	})
}

func (p process) createOrderAfter(setting string, tenantID int64) int64 {
	p.Helper()
	order := Order{TenantID: tenantID}
	require.NoError(p, p.createAfter(setting, &order))
	return order.SerialNo
}
