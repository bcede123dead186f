// Quickstart inserts orders into four shard tables and reads their keys back. Then it numbers
// an invoice.
//
// It runs on SQLite and miniredis, or with -mysql and -redis on real servers:
//
//	go run ./examples/quickstart -mysql 'user:password@tcp(127.0.0.1:3306)/shop' -redis 127.0.0.1:6379
//
// It leaves the tables quickstart_orders_0 to quickstart_orders_3, quickstart_invoices and idgen_counters
// behind, and adds to them when run again.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/alicebob/miniredis/v2"
	"github.com/glebarez/sqlite"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

// Order gets its key from Redis, whichever table it goes into.
type Order struct {
	ID     int64 `gorm:"primaryKey;autoIncrement:false" idgen:"redis,prefix=order"`
	UserID int64
}

// QuickstartInvoice gets a number without gaps, counted for each tenant and year.
type QuickstartInvoice struct {
	TenantID int64  `gorm:"primaryKey;autoIncrement:false"`
	Number   string `gorm:"primaryKey;size:32" idgen:"gapless,prefix=invoice,scope=TenantID,format=INV-<yyyy>-%06d"`
}

const shards, users, ordersPerUser = 4, 8, 125

func table(userID int64) string { return fmt.Sprint("quickstart_orders_", userID%shards) }

func main() {
	dsn := flag.String("mysql", "", "the DSN of a MySQL database (default: SQLite in memory)")
	addr := flag.String("redis", "", "the address of a Redis server (default: miniredis)")
	flag.Parse()
	if err := run(os.Stdout, *dsn, *addr); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, dsn, addr string) error {
	dialector := sqlite.Open(":memory:")
	if dsn != "" {
		dialector = mysql.Open(dsn)
	}
	db, err := gorm.Open(dialector)
	if err != nil {
		return err
	}
	if addr == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		addr = server.Addr()
	}
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()

	ids := idgen.New(redisid.New(rdb), gapless.New(db))
	defer ids.Close()
	if err := db.Use(ids); err != nil {
		return err
	}
	if err := insert(out, db); err != nil {
		return err
	}
	if err := count(out, db); err != nil {
		return err
	}
	return bill(out, db)
}

func bill(out io.Writer, db *gorm.DB) error {
	invoice := QuickstartInvoice{TenantID: 1}
	if err := db.AutoMigrate(&invoice); err != nil {
		return err
	}
	if err := db.Create(&invoice).Error; err != nil {
		return err
	}
	fmt.Fprintf(out, "invoice %s\n", invoice.Number)
	return nil
}

func insert(out io.Writer, db *gorm.DB) error {
	for user := range int64(users) {
		if err := db.Table(table(user)).AutoMigrate(&Order{}); err != nil {
			return err
		}
		orders := make([]Order, ordersPerUser)
		for i := range orders {
			orders[i].UserID = user
		}
		if err := db.Table(table(user)).Create(&orders).Error; err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: keys %d to %d\n", table(user), orders[0].ID, orders[len(orders)-1].ID)
	}
	return nil
}

func count(out io.Writer, db *gorm.DB) error {
	rows, distinct := 0, map[int64]bool{}
	for shard := range int64(shards) {
		var keys []int64
		if err := db.Table(table(shard)).Pluck("id", &keys).Error; err != nil {
			return err
		}
		rows += len(keys)
		for _, key := range keys {
			distinct[key] = true
		}
	}
	fmt.Fprintf(out, "%d rows in %d tables, %d distinct keys\n", rows, shards, len(distinct))
	return nil
}
