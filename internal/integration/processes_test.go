package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// writerJob is the variable that turns the test binary into a writing process.
const writerJob = "IDGEN_TEST_WRITER"

type job struct {
	Tag, Redis, Store string
	Shards            []string
	Rows              int
}

func (j job) rows(n int) reflect.Value {
	key := reflect.StructField{Name: "ID", Type: reflect.TypeFor[int64](), Tag: reflect.StructTag(fmt.Sprintf("idgen:%q", j.Tag))}
	if j.Tag == "uuid" {
		key.Type = reflect.TypeFor[string]()
	}
	return reflect.MakeSlice(reflect.SliceOf(reflect.StructOf([]reflect.StructField{key})), n, n)
}

func runWriter(encoded string) int {
	var j job
	err := json.Unmarshal([]byte(encoded), &j)
	if err == nil {
		err = j.write()
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func (j job) write() error {
	var dbs []*gorm.DB
	for _, dsn := range append(j.Shards, j.Store) {
		db, err := gorm.Open(mysql.Open(dsn), &gorm.Config{Logger: logger.Discard})
		if err != nil {
			return err
		}
		dbs = append(dbs, db)
	}
	ids := idgen.New(redisid.New(redis.NewClient(&redis.Options{Addr: j.Redis})), segment.New(dbs[4]))
	for _, db := range dbs[:4] {
		if err := db.Use(ids); err != nil {
			return err
		}
	}
	errs := make([]error, 16)
	var writers sync.WaitGroup
	for w := range errs {
		writers.Go(func() {
			for i, left := w, j.Rows/len(errs); left > 0 && errs[w] == nil; i++ {
				rows := j.rows(min([]int{1, 1, 1, 20, 1, 1, 300}[i%7], left))
				if left -= rows.Len(); rows.Len() == 1 {
					rows = rows.Index(0).Addr()
				}
				errs[w] = dbs[i%4].Table(fmt.Sprint("orders_", i/4%4)).Create(rows.Interface()).Error
			}
		})
	}
	writers.Wait()
	return errors.Join(append(errs, ids.Close())...)
}

func TestThreeProcessesFillSixteenShards(t *testing.T) {
	t.Parallel()
	for _, tag := range []string{"redis,prefix=order", "segment,prefix=order", "uuid"} {
		t.Run(tag, func(t *testing.T) {
			store := testenv.NewDatabase(t, testenv.MySQL)
			db, j := store.Open(t), job{Tag: tag, Redis: testenv.StartRedis(t).Addr, Store: store.DSN()}
			var tables []string
			for range 4 {
				shard := testenv.NewDatabase(t, testenv.MySQL)
				j.Shards = append(j.Shards, shard.DSN())
				for i := range 4 {
					table := fmt.Sprint(shard.Name, ".orders_", i)
					keyType := map[bool]string{false: "BIGINT AUTO_INCREMENT", true: "CHAR(36)"}[tag == "uuid"]
					require.NoError(t, db.Exec("CREATE TABLE "+table+" (id "+keyType+" PRIMARY KEY)").Error)
					tables = append(tables, "SELECT id FROM "+table)
				}
			}

			var processes sync.WaitGroup
			for _, j.Rows = range []int{64000, 64000, 72000} {
				encoded, err := json.Marshal(j)
				require.NoError(t, err)
				writer := exec.CommandContext(t.Context(), os.Args[0])
				writer.Env = append(os.Environ(), writerJob+"="+string(encoded))
				processes.Go(func() {
					output, err := writer.CombinedOutput()
					assert.NoError(t, err, "%s", output)
				})
			}
			processes.Wait()

			var rows, distinct int
			require.NoError(t, db.Raw("SELECT COUNT(*), COUNT(DISTINCT id) FROM ("+strings.Join(tables, " UNION ALL ")+") t").Row().Scan(&rows, &distinct))
			require.Equal(t, []int{200000, 200000}, []int{rows, distinct})
		})
	}
}
