package testenv

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

const galeraLibrary = "/usr/lib/galera/libgalera_smm.so"

// StartGalera starts a MariaDB Galera cluster. A node that was stopped joins again with Start.
func StartGalera(t T, size int) (nodes []*SQL) {
	t.Helper()
	if _, err := os.Stat(galeraLibrary); err != nil {
		missing(t, "Galera", galeraLibrary)
	}
	find(t, "rsync", "rsync", nil)
	var members []string
	for range size {
		members = append(members, address(reservePort(t)))
	}
	for i, member := range members {
		incremental := address(reservePort(t))
		node := newSQL(t, MariaDB, []string{
			"--wsrep-on=ON", "--wsrep-provider=" + galeraLibrary, "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
			"--wsrep-cluster-name=" + members[0], "--wsrep-cluster-address=gcomm://" + strings.Join(members, ","),
			"--wsrep-node-address=" + member, fmt.Sprint("--wsrep-node-name=node", i),
			"--wsrep-sst-method=rsync", "--wsrep-sst-receive-address=" + address(reservePort(t)),
			"--wsrep-provider-options=gcache.size=16M;gmcast.listen_addr=tcp://" + member + ";ist.recv_addr=" + incremental,
		})
		node.asNobody = true // root's rsync daemon would drop the rights that it needs
		node.ready = node.joined
		copyData(t, node.data(), loadTemplate(t, MariaDB, node.command[0]))
		join := slices.DeleteFunc(node.command, func(arg string) bool { return arg == "--user=root" })
		if node.command = join; i == 0 {
			node.command = append(slices.Clip(join), "--wsrep-new-cluster")
		}
		node.launch()
		node.command = join
		nodes = append(nodes, node)
	}
	return nodes
}

func (s *SQL) joined() error {
	var name, ready string
	err := s.Admin.QueryRow("SHOW STATUS LIKE 'wsrep_ready'").Scan(&name, &ready)
	if err == nil && ready != "ON" {
		err = errors.New("the node has not joined the cluster")
	}
	return err
}
