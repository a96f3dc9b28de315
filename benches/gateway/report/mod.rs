//! Results: Markdown on standard output as they come, and on request JSON and a chart.

mod chart;
mod markdown;
mod stats;
mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

pub use stats::{Stats, number};
pub use table::{Row, Table};

use crate::rig::{Contender, machine, procfs};

#[derive(Serialize)]
pub struct Report {
    machine: String,
    versions: BTreeMap<String, String>,
    tables: Vec<Table>,
    #[serde(skip)]
    directory: Option<PathBuf>,
}

impl Report {
    pub fn new(directory: Option<PathBuf>, contenders: &[Contender]) -> Result<Self> {
        let (cpu, kernel) = (procfs::cpu_model()?, procfs::kernel_release()?);
        let machine = format!("{cpu}, {} cores, Linux {kernel}", machine::core_count());
        let version = |it: &Contender| Some((it.name.clone(), it.version.clone()?));
        let versions: BTreeMap<_, _> = contenders.iter().filter_map(version).collect();

        println!("Machine: {machine}.\n");
        for (name, version) in &versions {
            println!("- {name}: {version}");
        }
        println!("\nFigures are medians over rounds. Spread is the interquartile range of the first");
        println!("stat, as a share of its median.\n");
        Ok(Self { machine, versions, tables: Vec::new(), directory })
    }

    /// Prints the table and saves all so far, so that a later failure loses nothing.
    pub fn add(&mut self, table: Table) -> Result<()> {
        println!("{}", markdown::render(&table));
        self.tables.push(table);
        let Some(directory) = &self.directory else {
            return Ok(());
        };
        let save = || -> Result<()> {
            fs::create_dir_all(directory)?;
            fs::write(directory.join("results.json"), serde_json::to_string_pretty(self)? + "\n")?;
            Ok(fs::write(directory.join("chart.svg"), chart::render(&self.tables))?)
        };
        save().with_context(|| format!("cannot save to {}", directory.display()))
    }
}
