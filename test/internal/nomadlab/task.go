package nomadlab

import (
	"log"
	"net/http"
	"os"
)

// envListen holds the address that a task serves HTTP on.
const envListen = "NOMADLAB_LISTEN"

// JobHeader is the header in which a task names its job.
const JobHeader = "Job"

// A job's task is this binary again, so that there is nothing else to build. It
// never reaches main.
func init() {
	if address := os.Getenv(envListen); address != "" {
		log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(JobHeader, os.Getenv("NOMAD_JOB_NAME"))
		})))
	}
}
