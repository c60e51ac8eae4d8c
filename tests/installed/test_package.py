"""What `make install` gives is enough to build and run programs."""

import re
import shutil
import unittest

from installation import ROOT, InstalledTest

CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(mlp C)
find_package(Shardweave 0.1 REQUIRED)
foreach(kind shardweave static)
    add_executable(${kind} mlp.c)
    target_link_libraries(${kind} Shardweave::${kind} m)
endforeach()
"""
CPP_PROGRAM = """\
#include <shardweave.h>
int main()
{
    sw_graph *graph;
    sw_graph_create(&graph);
    return sw_value_n_elements(sw_input(graph, "x", SW_F32, SW_SHAPE(2, 3))) == 6 ? SW_SCALAR.n_dims : 1;
}
"""


class Package(InstalledTest):
    def setUp(self):
        super().setUp()
        shutil.copy(ROOT / "examples" / "mlp.c", self.folder)

    def assert_learns(self, program):
        losses = re.findall(r"loss (\S+)", self.shell(f"'{ROOT}/tests/launch' 2 {program}"))
        self.assertLess(float(losses[-1]), float(losses[0]) / 100)

    def test_pkg_config(self):
        self.shell("cc mlp.c $(pkg-config --cflags --libs shardweave) -lm -o mlp")
        self.assertIn("[libshardweave.so.0]", self.shell("readelf -d mlp"))
        self.assert_learns("./mlp")

    def test_pkg_config_follows_an_installation_that_has_moved(self):
        self.assertEqual(self.shell("pkg-config --variable=prefix shardweave"), f"{self.prefix}\n")
        shutil.copytree(self.prefix / "lib/pkgconfig", self.folder / "lib/pkgconfig")
        query = "pkg-config --define-prefix --static --cflags --libs shardweave"
        flags = self.shell(query, PKG_CONFIG_PATH=f"{self.folder}/lib/pkgconfig")
        self.assertIn(f"-I{self.folder}/include -L{self.folder}/lib ", flags)
        self.assertNotIn(str(self.prefix), flags)

    def test_cmake_with_the_shared_and_the_static_library(self):
        (self.folder / "CMakeLists.txt").write_text(CMAKE_PROJECT)
        self.shell("cmake -B out . && cmake --build out")
        self.assertNotIn("libshardweave", self.shell("readelf -d out/static"))
        self.assert_learns("out/shardweave")
        self.assert_learns("out/static")

    def test_both_libraries_export_the_declared_functions_alone(self):
        headers = "".join(header.read_text() for header in self.prefix.glob("include/shardweave/*.h"))
        declared = set(re.findall(r"^SW_API [^(]*?\b(sw_\w+)\(", headers, re.MULTILINE))
        for listing in ("--dynamic libshardweave.so", "--extern-only libshardweave.a"):
            symbols = self.shell(f"cd {self.prefix}/lib && nm --defined-only {listing}")
            self.assertEqual(set(re.findall(r"^\w+ \w (\S+)$", symbols, re.MULTILINE)), declared)

    def test_each_header_stands_alone_in_c11_and_cpp(self):
        flags = "-fsyntax-only -Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags shardweave)"
        headers = [
            header.relative_to(self.prefix / "include")
            for header in self.prefix.glob("include/**/*.h")
            if header.name not in ("mpi.h", "starpu.h")  # these need other people's
        ]
        self.assertGreater(len(headers), 10)
        for header in headers:
            (self.folder / header.with_suffix(".c").name).write_text(f"#include <{header}>\nint unit;\n")
        sources = " ".join(header.with_suffix(".c").name for header in headers)
        self.shell(f"cc -std=c11 {flags} {sources} && c++ -std=c++11 -x c++ {flags} {sources}")

    def test_a_program_in_cpp(self):
        (self.folder / "main.cpp").write_text(CPP_PROGRAM)
        self.shell("c++ main.cpp $(pkg-config --cflags --libs shardweave) && ./a.out")

    def test_the_man_pages_are_well_formed_and_whole(self):
        pages = self.prefix / "share" / "man"
        for page in (pages / "man1" / "shardweave.1", pages / "man3" / "shardweave.3"):
            self.assertEqual(self.shell(f"groff -man -ww -z {page} 2>&1"), "")
        text = (pages / "man1" / "shardweave.1").read_text().replace("\\-", "-")
        listed = self.shell("shardweave train --help; shardweave generate --help; shardweave env")
        for name in re.findall(r"^(?:  )?(--[\w-]+|[A-Z_]{6,})", listed, re.MULTILINE):
            self.assertRegex(text, rf"\n\.BR? {name}\b")

    def test_completion(self):
        def complete(*words):
            return self.shell(
                f"source {self.prefix}/share/bash-completion/completions/shardweave; "
                f"COMP_WORDS=(shardweave {' '.join(map(repr, words))}); COMP_CWORD={len(words)}; "
                '_shardweave shardweave "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
            ).split()

        self.assertEqual(complete("to"), ["tokenize", "topology"])
        self.assertEqual(complete("train", "--val"), ["--val-data", "--val-every"])
        self.assertEqual(complete("train", "--schedule", "c"), ["constant", "cosine"])
        self.assertEqual(complete("train", "--model", ""), [])
        self.assertEqual(complete("launch", "--ranks", "2", "--", "tr"), ["train"])
        self.assertEqual(complete("launch", "--", "train", "--val-e"), ["--val-every"])


if __name__ == "__main__":
    unittest.main(verbosity=2)
