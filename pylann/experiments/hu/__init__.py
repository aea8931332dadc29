"""The experiments of Hu, Liu, Bian and Pei (KDD 2020), and one that ranks generalisation."""
