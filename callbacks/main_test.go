package callbacks_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// Keys start at 1000, so that none can be taken for one from AUTO_INCREMENT.
const firstKey = 1000

type User struct {
	ID    int64  `idgen:"segment,prefix=user,start=1000,step=1"`
	Email string `gorm:"size:64;uniqueIndex"`
	Name  string
	Pets  []Pet
}

type Pet struct {
	ID     int64 `idgen:"segment,prefix=pet,start=1000,step=1"`
	UserID *int64
	Name   string
}

// A fixture is one empty database that is also the store of the SQL strategies.
type fixture struct {
	*testing.T
	testenv.Database
	db  *gorm.DB
	ids *idgen.Plugin
}

func onAll(t *testing.T, test func(fixture)) { on(t, testenv.All, test) }

func on(t *testing.T, kinds []testenv.Kind, test func(fixture)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			f := fixture{T: t, Database: testenv.NewDatabase(t, kind)}
			f.db = f.Open(t)
			f.ids = f.use(f.db, f.db)
			test(f)
		})
	}
}

// use gives db a plugin of its own, as in another process.
func (f fixture) use(db, store *gorm.DB) *idgen.Plugin {
	_, rdb := testenv.Miniredis(f)
	rdb.Set(f.Context(), "icr:default", 0, 0)
	ids := idgen.New(segment.New(store), ticket.New(store), snowflake.New(store), redisid.New(rdb))
	f.Cleanup(func() { require.NoError(f, ids.Close()) })
	require.NoError(f, db.Use(ids))
	return ids
}

func (f fixture) migrate(models ...any) {
	f.Helper()
	require.NoError(f, f.db.AutoMigrate(models...))
}

func (f fixture) ok(result *gorm.DB) {
	f.Helper()
	require.NoError(f, result.Error)
}

func (f fixture) count(table string) (n int64) {
	f.Helper()
	f.ok(f.db.Table(table).Count(&n))
	return n
}

// stored returns the user with an email, or the zero value.
func (f fixture) stored(email string) (u User) {
	f.Helper()
	f.ok(f.db.Where("email = ?", email).Find(&u))
	return u
}

// requireOwnRows checks the rule for rows that were given generated keys.
func (f fixture) requireOwnRows(users ...User) {
	f.Helper()
	for _, u := range users {
		require.GreaterOrEqual(f, u.ID, int64(firstKey), u.Email)
		require.Equal(f, f.stored(u.Email).ID, u.ID, u.Email)
	}
}

func users(emails ...string) (list []User) {
	for _, email := range emails {
		list = append(list, User{Email: email, Name: "new"})
	}
	return list
}

func (f fixture) reservations() (n int64) {
	for _, s := range f.ids.Stats() {
		n += s.Reservations
	}
	return n
}

// A spy records the statements that reach a pool, inside transactions too.
type spy struct {
	gorm.ConnPool
	*spyLog
}

type spyLog struct {
	pool       *sql.DB
	mu         sync.Mutex
	statements []string
}

type spyTx struct {
	spy
	gorm.TxCommitter
}

// spied returns another handle on the database, with the plugin if asked. The store is elsewhere.
func (f fixture) spied(plugin bool) (*gorm.DB, *spyLog) {
	log := &spyLog{pool: testenv.Pool(f, f.Open(f))}
	db := testenv.Open(f, f.Over(&spyPool{spy{log.pool, log}}))
	if plugin {
		f.use(db, testenv.NewDatabase(f, testenv.SQLite).Open(f))
	}
	log.take()
	return db, log
}

type spyPool struct{ spy }

func (s *spyPool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := s.pool.BeginTx(ctx, options)
	return &spyTx{spy{tx, s.spyLog}, tx}, err
}

func (s spy) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	s.add(query)
	return s.ConnPool.ExecContext(ctx, query, args...)
}

func (s spy) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	s.add(query)
	return s.ConnPool.QueryContext(ctx, query, args...)
}

func (l *spyLog) GetDBConn() (*sql.DB, error) { return l.pool, nil }

func (l *spyLog) add(query string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.statements = append(l.statements, query)
}

func (l *spyLog) take() (statements []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	statements, l.statements = l.statements, nil
	return statements
}

// verbs returns the first word of each statement since the last call.
func (l *spyLog) verbs() (verbs []string) {
	for _, statement := range l.take() {
		verbs = append(verbs, strings.Fields(statement)[0])
	}
	return slices.DeleteFunc(verbs, func(verb string) bool { return verb == "DELETE" }) // SQLite's lock
}
